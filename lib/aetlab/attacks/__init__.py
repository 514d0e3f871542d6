"""Attack kernels: tensors and strings in and out, no files, no printing."""

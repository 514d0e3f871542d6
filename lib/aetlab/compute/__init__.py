"""Where work runs, and in what batches."""

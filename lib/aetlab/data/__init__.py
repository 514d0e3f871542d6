"""Photos, annotation readers and the embedded demo set."""

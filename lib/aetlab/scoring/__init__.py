"""A run and a target in, per-query scores out."""

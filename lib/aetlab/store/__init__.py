"""Results that need not be computed again: their keys, and their files."""

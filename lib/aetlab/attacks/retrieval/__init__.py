"""Attacks on image-text retrieval."""

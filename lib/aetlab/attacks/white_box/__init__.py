"""Attacks on the model under test itself. Each stops at an image as soon as it is broken."""

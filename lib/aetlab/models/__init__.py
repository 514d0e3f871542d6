"""Loaders behind one small protocol. Images are in [0, 1]; each model normalises inside."""

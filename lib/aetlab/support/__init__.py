"""Files, places, digests, progress and the hub."""

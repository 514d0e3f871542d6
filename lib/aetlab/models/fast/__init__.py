"""The fastest route that the hardware has for any model's frozen weights."""

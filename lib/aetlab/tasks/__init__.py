"""How a target is scored."""

"""A job in, adversarial pairs out; and the folder that keeps them."""

"""Jobs, the result store, and what executes them."""

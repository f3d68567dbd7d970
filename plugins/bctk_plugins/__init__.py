"""The built-in plugins; `catalogue` registers them."""

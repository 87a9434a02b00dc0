"""A channel of signed HTTP requests."""

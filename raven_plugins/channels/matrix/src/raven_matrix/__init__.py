"""A channel for Matrix."""

"""The commands /model, /status and /usage, in every chat."""

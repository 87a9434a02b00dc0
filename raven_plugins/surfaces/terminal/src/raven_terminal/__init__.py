"""The `raven run` command: a one-shot for scripts and pipes, and a plain chat."""

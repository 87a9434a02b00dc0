"""The `command_hooks` plugin: programs as hooks and gates, JSON in and JSON out."""

"""The `command_hooks` plugin: programs as hooks and gates, JSON in and JSON out."""

from raven_command_hooks.hooks import CommandHooks


def __getattr__(name: str) -> CommandHooks:
    """A new `plugin` for each Raven, since whether it holds the stream depends on its settings."""
    if name == "plugin":
        return CommandHooks()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

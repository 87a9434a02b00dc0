"""The hook that this plugin adds. Implement it with `@hookimpl(optionalhook=True)`."""

from typing import Any

from raven_kernel import ToolCall, Turn, hookspec


@hookspec
def preview_tool_call(call: ToolCall, turn: Turn, settings: Any) -> str | None:
    """What an approval shows in place of the call's arguments, such as a diff."""

"""Expands shortcuts and denies tools. A hook names only the arguments that it wants."""

from pydantic import BaseModel
from raven_kernel import Deny, ToolCall, hookimpl

kernel_api = "1.0"


class Settings(BaseModel):
    """Read from [plugins.my-plugin] in Raven's config.toml."""

    shortcuts: dict[str, str] = {"tldr": "Sum this up in one sentence"}
    denied: list[str] = []


@hookimpl
def before_user_inbound(text: str, settings: Settings) -> str | None:
    word, colon, rest = text.partition(":")
    return f"{settings.shortcuts[word]}:{rest}" if colon and word in settings.shortcuts else None


@hookimpl
def check_tool_call(call: ToolCall, settings: Settings) -> Deny | None:
    return Deny("The user has turned this tool off.") if call.name in settings.denied else None

"""Counts words, and signs replies. Every run imports this, so import heavy libraries at use."""

from pydantic import BaseModel
from raven_kernel import hookimpl, tool

kernel_api = "1.0"


class Settings(BaseModel):
    """Read from [plugins.my-plugin] in Raven's config.toml."""

    signature: str = ""


@tool(name="my_plugin_count", read_only=True)
def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


@hookimpl
def after_send(text: str, settings: Settings) -> str | None:
    return f"{text}\n{settings.signature}" if settings.signature else None

"""Our chat template, which teaches a small ChatML model such as SmolLM2 to call tools."""

from pathlib import Path


def text() -> str:
    return Path(__file__).with_name("chatml_tools.jinja").read_text("utf-8")


def is_ours(other: str) -> bool:
    """Of any version: they all begin alike."""
    return other.startswith("{#- Raven's template")


def improves_on(own: str) -> bool:
    """True for a ChatML template that has no place for tools."""
    return "<|im_start|>" in own and "tools" not in own

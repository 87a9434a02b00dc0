"""The hook that the `skills` plugin adds."""

from pathlib import Path
from typing import Any

from raven_kernel import Raven, hookspec


@hookspec
def skill_folders(raven: Raven, settings: Any) -> list[Path] | None:
    """Offer skills: each folder is one, or holds some. It is asked at each turn."""

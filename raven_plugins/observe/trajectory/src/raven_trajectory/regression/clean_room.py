"""Keeps a developer's own settings, keys and plugins out of a case."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

KEPT = ("PATH", "TMPDIR", "SYSTEMROOT", "LANG", "LC_ALL", "PYTEST_CURRENT_TEST")


@contextmanager
def clean_room() -> Iterator[Path]:
    """An empty folder that is the user's home, in an environment with next to nothing in it."""
    kept = {name: os.environ[name] for name in KEPT if name in os.environ}
    with (
        tempfile.TemporaryDirectory(prefix="raven-case-") as folder,
        patch.dict(os.environ, kept | {"HOME": folder, "USERPROFILE": folder}, clear=True),
    ):
        yield Path(folder)

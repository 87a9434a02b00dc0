"""What pytest gets. It is apart so that the rest of the kit can be used without pytest."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from raven_kernel.testing.harness import Harness

pytest.register_assert_rewrite("raven_kernel.testing.contracts")


@pytest.fixture
def raven(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Harness]:
    """A Raven with a temporary home, a scripted model, a fake channel and a movable clock."""
    for name in [name for name in os.environ if name.startswith("RAVEN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "home"))
    with Harness(tmp_path / "home", tmp_path / "work") as harness:
        yield harness

"""What pytest loads. It stands outside the kernel, which only a test that uses Raven imports."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from raven_kernel.testing import Harness

pytest.register_assert_rewrite("raven_kernel.testing.contracts")


@pytest.fixture
def raven(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator["Harness"]:
    """A Raven with a temporary home, a scripted model, a fake channel and a movable clock."""
    from raven_kernel.testing import Harness

    for name in [name for name in os.environ if name.startswith("RAVEN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "home"))
    with Harness(tmp_path / "home", tmp_path / "work") as harness:
        yield harness

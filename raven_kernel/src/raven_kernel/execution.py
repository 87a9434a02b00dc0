"""The seam between a tool that has a command and whatever runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

Level = Literal["none", "read", "write"]


@dataclass(frozen=True)
class Access:
    """What a command may touch. `places` maps real paths to levels, and the deepest one decides."""

    places: Mapping[str, Level] = field(default_factory=dict)
    network: bool = False

    def level(self, real: str) -> Level:
        while real not in self.places and real != "/":
            real = real.rpartition("/")[0] or "/"
        return self.places.get(real, "none")


@dataclass(frozen=True, kw_only=True)
class Command:
    line: str
    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    access: Access


class Process(Protocol):
    """A running command. It has no input, and nothing that it starts outlives it, or Raven."""

    def take_output(self) -> str:
        """Its stdout and stderr since the last time, within a bound."""

    async def wait(self) -> int:
        """Its exit code, once all its output is in. Cancelling the wait does not stop it."""

    async def stop(self) -> None:
        """End it, if it still runs, and free what it holds. Always called, maybe twice."""


class Executor(Protocol):
    """One whose commands run on another system also sets `elsewhere = True`."""

    @property
    def sandboxed(self) -> bool:
        """Whether it holds commands to their `access`. If not, each one asks first."""

    async def start(self, command: Command) -> Process:
        """Raises `ToolError` if it cannot. It never falls back to a weaker way."""

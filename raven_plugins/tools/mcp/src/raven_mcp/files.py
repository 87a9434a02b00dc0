"""What is kept under the home folder for each server."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from raven_kernel import open_private

MAX_LOG_BYTES = 5_000_000


class Files(NamedTuple):
    home: Path
    name: str

    @property
    def folder(self) -> Path:
        """Its tool list and its tokens."""
        return self.home / "secrets" / "mcp" / self.name

    @property
    def data(self) -> Path:
        """Where its program runs, unless its settings say otherwise."""
        return self.home / "secrets" / "mcp-data" / self.name

    @property
    def log(self) -> Path:
        return self.home / "logs" / f"mcp-{self.name}.log"

    def add_to_log(self, text: str) -> None:
        with suppress(OSError):
            with open_private(self.log, "a", encoding="utf-8", errors="replace") as log:
                log.write(text)
            if self.log.stat().st_size > MAX_LOG_BYTES:
                self.log.replace(self.log.with_suffix(".log.1"))

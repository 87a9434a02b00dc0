"""The log of what went wrong, as JSON lines. Tracebacks go here, and not to people."""

from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raven_kernel.private import open_private
from raven_kernel.services import REDACTOR

if TYPE_CHECKING:
    from raven_kernel.app import Raven

MAX_BYTES = 5_000_000


def log_file(home: Path) -> Path:
    return home / "logs" / "raven.log"


def log_warning(raven: "Raven", text: str, error: BaseException | None, **fields: object) -> None:
    # Imported here: it takes a tenth of a start, and most runs have nothing to log.
    import structlog

    def redact(_: object, level: str, entry: MutableMapping[str, Any]) -> Mapping[str, Any]:
        redactor = raven.find(REDACTOR)
        return {key: redactor.mask(str(each)) for key, each in entry.items()} if redactor else entry

    path = log_file(raven.home)
    processors: list[structlog.typing.Processor] = [
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        redact,
        structlog.processors.JSONRenderer(),
    ]
    file: Any
    with suppress(OSError), open_private(path, "a") as file:
        logger = structlog.BoundLogger(structlog.WriteLogger(file), processors, {})
        logger.warning(text, exc_info=error, **fields)
        if file.tell() > MAX_BYTES:
            path.replace(path.with_suffix(".log.1"))

"""Reclaims old trace files, by age and by their total size."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from raven_tracing.folder import Folder
from raven_tracing.holds import remove_unless_held
from raven_tracing.layout import DAYS, traces_folder
from raven_tracing.settings import Settings

LONGEST_DAYS = 365_000


def reclaim(home: Path, settings: Settings, now: datetime) -> None:
    """Pinned files do not count, or enough of them would leave no room for any new trace."""
    folder, now = Folder(home), now.astimezone(UTC)
    pinned = set(folder.pinned().values())
    sizes = {}
    for file in reversed(folder.files()):
        with suppress(FileNotFoundError):
            sizes[file] = 0 if file in pinned else file.stat().st_size
    excess = sum(sizes.values()) - settings.keep_megabytes * 1e6
    first_day = (now - timedelta(min(settings.keep_days, LONGEST_DAYS))).date().isoformat()
    faults = []
    for file, size in sizes.items():
        if file not in pinned and (excess > 0 or file.parent.name < first_day):
            try:
                excess -= size if remove_unless_held(file) else 0
            except OSError as error:
                faults.append(error)
    for day in traces_folder(home).glob(DAYS):
        if day.name < now.date().isoformat():  # a turn may be about to write in today's
            with suppress(OSError):
                day.rmdir()
    if faults:
        raise faults[0]

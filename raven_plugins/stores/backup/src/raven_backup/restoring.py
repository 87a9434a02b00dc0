"""Puts an archive's files in the home. What was there is moved, and never deleted."""

import os
import shutil
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import portalocker

from raven_backup.checking import checked
from raven_backup.layout import BACKUPS, LOCAL, Survey
from raven_backup.manifest import PREFIX, Manifest
from raven_kernel import ConfigError, RavenError, make_private_folder, open_private, tr


def restore(home: Path, path: Path, set_aside: bool) -> tuple[Manifest, Path | None]:
    """Also gives the folder that now holds the former home, if there was one.

    That and the unpacked files stay inside the home, the one place that the model cannot read.
    """
    with checked(path) as (archive, manifest):
        _check_home(home, set_aside)
        make_private_folder(shelf := home / BACKUPS)
        if (size := sum(each.file_size for each in archive.infolist())) > _free(home):
            raise RavenError(
                tr("The backup needs {size:,} bytes. Make room in {home}.", size=size, home=home)
            )
        with tempfile.TemporaryDirectory(dir=home, prefix=".restore-", suffix=".tmp") as folder:
            _unpack(archive, manifest, staged := Path(folder))
            present = _check_home(home, set_aside, staged)
            aside = _new_folder(shelf) if present else None
            moves = [(each, aside / each.name) for each in present] if aside else []
            _move_all([*moves, *((each, home / each.name) for each in staged.iterdir())])
    home.chmod(0o700)
    return manifest, aside


def _check_home(home: Path, set_aside: bool, staged: Path | None = None) -> list[Path]:
    """What is in the way."""
    entries = home.iterdir() if home.exists() else ()
    present = [each for each in entries if each.name not in LOCAL and each != staged]
    if present and not set_aside:
        text = tr(
            "{home} is not empty. To move what it holds to {shelf} and restore, add --set-aside.",
            home=home,
            shelf=home / BACKUPS,
        )
        raise ConfigError(text)
    for name in Survey(home, secrets=True).files:
        if _is_locked(home / name):
            text = tr("A Raven is at work on {file}. Stop it or let it end.", file=home / name)
            raise RavenError(f"{text} {tr('Nothing was changed.')}")
    return present


def _is_locked(path: Path) -> bool:
    """A turn locks its session's file, as every writer in the home locks one."""
    try:
        with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
            portalocker.lock(file, portalocker.LOCK_SH | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return True
    return False


def _free(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def _unpack(archive: zipfile.ZipFile, manifest: Manifest, folder: Path) -> None:
    for name, stored in manifest.files.items():
        with archive.open(PREFIX + name) as member, open_private(folder / name, "xb") as file:
            shutil.copyfileobj(member, file)
        if stored.executable:
            (folder / name).chmod(0o700)
        os.utime(folder / name, ns=(stored.modified_ns, stored.modified_ns))


def _new_folder(shelf: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=shelf, prefix=f"home-{datetime.now():%Y%m%d-%H%M%S}-"))


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them or none. A link is moved itself, so nothing is written through it."""
    with ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()

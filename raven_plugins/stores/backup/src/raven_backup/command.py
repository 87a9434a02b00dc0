"""`raven backup` and `raven restore`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raven_backup.layout import BACKUPS, REASONS
from raven_kernel import (
    ConfigError,
    RavenError,
    default_home,
    json_option,
    make_private_folder,
    print_json,
    print_table,
    tr,
    visible,
)

if TYPE_CHECKING:
    from raven_backup.manifest import Manifest


@click.command()
@click.argument("file", required=False)
@click.option("--secrets", is_flag=True, help="Take keys, passwords and sign-ins too.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def backup(file: str | None, secrets: bool, force: bool, as_json: bool) -> None:
    """Save Raven's home folder in one archive.

    FILE may be a folder. The default is the home's backups/, which the model cannot read.
    """
    from raven_backup.packing import pack

    home = default_home()
    with _explained(home):
        if not home.is_dir():
            raise ConfigError(tr("There is nothing to back up: {home} is no folder.", home=home))
        target = _target(file, home, force)
        manifest = pack(home, target, secrets)
    if as_json:
        print_json({"file": os.fspath(target), **_summary(manifest)})
        return
    _say(tr("Saved {count:,} file(s) in {file}", count=len(manifest.files), file=target))
    _gaps(manifest)
    _section(tr("Links that were followed:"), manifest.links.items())
    if target.is_relative_to(home):
        _say(tr("It is inside the home. Copy it to another disk to be safe."))
    elif secrets:
        _say(tr("It holds your secrets, unencrypted. Keep it where the model cannot read it."))


@click.command()
@click.argument("file")
@click.option("--set-aside", is_flag=True, help="Move what the home holds to its backups/ first.")
@json_option
def restore(file: str, set_aside: bool, as_json: bool) -> None:
    """Fill Raven's home folder from an archive of `raven backup`."""
    from raven_backup import restoring

    home = default_home()
    with _explained(home):
        manifest, aside = restoring.restore(home, Path(os.path.expanduser(file)), set_aside)
    if as_json:
        print_json({"home": home, "set_aside": aside, **_summary(manifest)})
        return
    _say(tr("Restored {count:,} file(s) to {home}", count=len(manifest.files), home=home))
    if aside:
        _say(tr("What it held before is in {folder}", folder=aside))
    _gaps(manifest, but=("cache", "backup"))
    _section(tr("Copies now stand in for these links:"), manifest.links.items())
    if manifest.blanks:
        _say(tr("Before Raven runs, export each variable or use: raven config set KEY VALUE"))


def _target(file: str | None, home: Path, force: bool) -> Path:
    if file is None:
        make_private_folder(home / BACKUPS)
    target = Path(os.path.realpath(home / BACKUPS if file is None else os.path.expanduser(file)))
    if target.is_dir():
        stem = f"raven-{datetime.now():%Y%m%d-%H%M%S}"
        names = (f"{stem}-{n}.zip" if n > 1 else f"{stem}.zip" for n in count(1))
        return next(target / name for name in names if not (target / name).exists())
    if file and file.endswith("/"):
        raise ConfigError(tr("There is no folder {folder}.", folder=target))
    if not target.parent.is_dir():
        raise ConfigError(tr("There is no folder {folder}.", folder=target.parent))
    if target.exists():
        _check_replaceable(target, home, force)
    return target


def _check_replaceable(target: Path, home: Path, force: bool) -> None:
    from raven_backup.manifest import is_backup

    if not target.is_file() or (target.is_relative_to(home) and not is_backup(target)):
        raise ConfigError(tr("{file} cannot be replaced. Give another name.", file=target))
    if not force:
        raise ConfigError(tr("{file} exists. To replace it, add --force.", file=target))


@contextmanager
def _explained(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        text = tr("Stopped, and {home} is as it was.", home=home)
        raise RavenError(f"{where}{error.strerror or error}. {text}") from None


def _summary(manifest: "Manifest") -> dict[str, object]:
    return {**manifest.model_dump(mode="json"), "files": len(manifest.files)}


def _gaps(manifest: "Manifest", but: tuple[str, ...] = ()) -> None:
    left_out = [(name, why) for name, why in manifest.left_out.items() if why not in but]
    _section(tr("Left out:"), ((n, tr(REASONS[w]) if w in REASONS else w) for n, w in left_out))
    _section(tr("Files in which secrets are masked:"), ((name,) for name in manifest.masked))
    _section(
        tr("Secret settings, each replaced by a variable:"),
        ((each.file, each.key, f"${{{each.variable}}}") for each in manifest.blanks),
    )


def _section(heading: str, rows: Iterable[tuple[str, ...]]) -> None:
    if indented := [("", *row) for row in rows]:
        _say(heading)
        print_table(indented)


def _say(text: str) -> None:
    click.echo(visible(text))

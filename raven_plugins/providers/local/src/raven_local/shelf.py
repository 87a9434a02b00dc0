"""The folder of fetched models. A model's folder appears whole, or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import portalocker

from raven_kernel import ConfigError, RavenError, make_private_folder, tr
from raven_local.names import Repository
from raven_local.progress import Say

RECORD, VERSION = "model.json", 1


@dataclass(frozen=True)
class ModelFile:
    path: Path
    takes_our_template: bool


def in_stock(repository: Repository, shelf: Path) -> ModelFile | None:
    return _read(shelf / _name(repository))


def obtain(repository: Repository, shelf: Path, say: Say) -> ModelFile:
    name = _name(repository)
    folder = shelf / name
    if found := _read(folder):
        return found
    try:
        make_private_folder(shelf)
        with _locked(shelf / f"{name}.lock", repository, say):
            return _read(folder) or _stock(repository, folder, say)
    except OSError as error:
        text = tr(
            "Cannot put {repository} in {folder}: {why}. "
            "The setting plugins.local.folder names another place.",
            repository=repository,
            folder=shelf,
            why=error.strerror or error,
        )
        raise RavenError(text) from None


def _name(repository: Repository) -> str:
    return quote(str(repository).replace("/", "--").replace(":", "--"))


def _read(folder: Path) -> ModelFile | None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        model = ModelFile(folder / record["file"], record["takes_our_template"])
        return model if record["version"] == VERSION and model.path.is_file() else None
    except (OSError, ValueError, KeyError):
        return None


@contextmanager
def _locked(path: Path, repository: Repository, say: Say) -> Iterator[None]:
    with path.open("a") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            text = tr(
                "Waiting for another process, which is fetching {repository}.",
                repository=repository,
            )
            say(text)
            portalocker.lock(file, portalocker.LOCK_EX)
        yield


def _stock(repository: Repository, folder: Path, say: Say) -> ModelFile:
    from raven_local.fetch import fetch

    # Finished downloads wait here for the next try, if this one is cut short.
    workshop = folder.with_name(f"{folder.name}.partial")
    built = workshop / "model"
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir(parents=True)
    try:
        model = fetch(repository, workshop / "downloads", built, say)
    except ConfigError:
        shutil.rmtree(workshop)
        raise
    record = {
        "version": VERSION,
        "file": model.path.name,
        "takes_our_template": model.takes_our_template,
    }
    (built / RECORD).write_text(json.dumps(record))
    for path in built.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    shutil.rmtree(folder, ignore_errors=True)
    built.rename(folder)
    shutil.rmtree(workshop)
    return ModelFile(folder / model.path.name, model.takes_our_template)

"""Gets a model from a repository: its GGUF files as they are, or else its weights converted."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from raven_kernel import ConfigError, RavenError, phrase, tr
from raven_local.choice import choose, gguf_models
from raven_local.convert import DESCRIPTION_FILES, QUANTISATIONS, Checkpoint, convert
from raven_local.hub import Hub
from raven_local.names import Repository
from raven_local.progress import Progress, Say, readable
from raven_local.shelf import ModelFile

SHARD = r"model(-\d+-of-\d+)?\.safetensors"
SPARE_BYTES = 200_000_000


def fetch(repository: Repository, downloads: Path, target: Path, say: Say) -> ModelFile:
    hub = Hub(repository.name, downloads)
    if not (models := gguf_models(hub.sizes)):
        return _converted(repository, hub, target, say)
    parts = choose(repository, models)
    _check_room(hub.missing_bytes(parts), target)
    paths = [each.rename(target / each.name) for each in _download(hub, parts, say)]
    return ModelFile(paths[0], takes_our_template=False)


def _converted(repository: Repository, hub: Hub, target: Path, say: Say) -> ModelFile:
    shards = sorted(each for each in hub.sizes if re.fullmatch(SHARD, each))
    if not shards:
        raise _unconvertible(hub, tr("it has no model.safetensors"))
    described = {n: hub.cached(n) or hub.download(n) for n in DESCRIPTION_FILES if n in hub.sizes}
    try:
        checkpoint = Checkpoint(described)
    except ConfigError as error:
        raise _unconvertible(hub, error) from None
    quantisation = (repository.choice or checkpoint.usual_quantisation).upper()
    if quantisation not in QUANTISATIONS:
        text = tr(
            "{repository} has to be converted, and not to {choice}. Choose from: {names}.",
            repository=hub.name,
            choice=repository.choice,
            names=", ".join(QUANTISATIONS),
        )
        raise ConfigError(text)

    cached = {each: path for each in shards if (path := hub.cached(each))}
    wanted = [each for each in shards if each not in cached]
    size = checkpoint.size(quantisation)
    _check_room(hub.missing_bytes(wanted) + size, target)
    weights = sorted([*cached.values(), *_download(hub, wanted, say)], key=lambda each: each.name)

    text = tr(
        "Converting {repository} to {quantisation}, once. It will take up {size}.",
        repository=hub.name,
        quantisation=quantisation,
        size=readable(size),
    )
    say(text)
    path = target / f"{hub.name.partition('/')[2]}-{quantisation}.gguf"
    progress = Progress(
        phrase("Converted {part:.0%} of {size}."), sum(hub.sizes[each] for each in shards), say
    )
    try:
        convert(checkpoint, weights, path, quantisation, progress.advance)
    except ConfigError as error:
        raise _unconvertible(hub, error) from None
    return ModelFile(path, checkpoint.takes_our_template)


def _download(hub: Hub, files: Sequence[str], say: Say) -> list[Path]:
    if size := hub.missing_bytes(files):
        what = files[0] if len(files) == 1 else tr("{count} files", count=len(files))
        text = tr(
            "Downloading {what} ({size}) of {repository} from Hugging Face, once.",
            what=what,
            size=readable(size),
            repository=hub.name,
        )
        say(text)
    progress = Progress(phrase("Downloaded {part:.0%} of {size}."), size, say)
    return [hub.download(each, progress) for each in files]


def _check_room(size: int, target: Path) -> None:
    if (free := shutil.disk_usage(target).free) < size + SPARE_BYTES:
        text = tr(
            "The model needs {size} of disk space, and {free} is free. "
            "Make room, or set plugins.local.folder to a place on another disk.",
            size=readable(size + SPARE_BYTES),
            free=readable(free),
        )
        raise RavenError(text)


def _unconvertible(hub: Hub, reason: object) -> ConfigError:
    return ConfigError(
        tr(
            "{repository} has no GGUF file, and Raven cannot convert it: {why}. "
            "Name a repository with GGUF files; theirs usually end in -GGUF.",
            repository=hub.name,
            why=reason,
        )
    )

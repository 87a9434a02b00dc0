"""The safe copy of a skill's folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from raven_kernel import ConfigError, make_private_folder, open_private, tr

MAX_BYTES = 64 * 2**20
MAX_FILES = 5000
MAX_DEPTH = 20
LITTER = (".git", "__pycache__", "node_modules", ".venv", ".DS_Store", "__MACOSX")


def copy_skill(source_folder: Path, target_folder: Path) -> None:
    """All or nothing, and never over what exists. A link becomes a copy of what it leads to."""
    if os.path.lexists(target_folder):
        raise ConfigError(tr("{path} exists already.", path=target_folder))
    draft = target_folder.with_name(f".new-{os.urandom(4).hex()}")
    try:
        files = files_of(source_folder)
        make_private_folder(draft)
        for name, real in files.items():
            with real.open("rb") as source, open_private(draft / name, "xb") as target:
                shutil.copyfileobj(source, target)
            if real.stat().st_mode & 0o100:
                (draft / name).chmod(0o700)
        draft.rename(target_folder)
    except OSError as error:
        raise ConfigError(tr("Cannot copy {path}: {why}", path=source_folder, why=error)) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def files_of(folder: Path) -> dict[Path, Path]:
    """Each file's name within the skill, and its real path. Refuses what escapes or is too big."""
    top, files, size = folder.resolve(), {}, 0
    for count, (name, real) in enumerate(_entries(top, Path()), 1):
        if not real.is_dir():
            files[name] = real
            size += real.stat().st_size
        if size > MAX_BYTES or count > MAX_FILES or len(name.parts) > MAX_DEPTH:
            text = tr(
                "{name} is too large. A skill may have 64 MiB in 5,000 files, 20 folders deep.",
                name=folder.name,
            )
            raise ConfigError(text)
    return files


def _entries(top: Path, below: Path) -> Iterator[tuple[Path, Path]]:
    for entry in sorted(set(os.listdir(top / below)).difference(LITTER)):
        real = Path(os.path.realpath(top / (name := below / entry)))
        if not real.is_relative_to(top) or ".git" in real.relative_to(top).parts:
            raise ConfigError(tr("{path} is a link that leads out of the skill.", path=name))
        if not (real.is_file() or real.is_dir()):
            raise ConfigError(tr("{path} is not a plain file or folder.", path=name))
        yield name, real
        if real.is_dir():
            yield from _entries(top, name)

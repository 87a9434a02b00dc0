"""Turns what the user names into a folder that holds skills."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from raven_kernel import ConfigError, tr
from raven_skills import archives, repositories
from raven_skills.library import Settings
from raven_skills.skill import FILE, SPELLINGS

REMOTE = re.compile(r"(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:")
ZIPS = (".zip", ".skill")


def fetch(source: str, subfolder: str, ref: str | None, settings: Settings, scratch: Path) -> Path:
    local, file = Path(os.path.expanduser(source)), scratch / "source.zip"
    stem = source.partition("?")[0].rstrip("/")
    if os.path.isfile(local) and local.name in SPELLINGS:
        local = local.parent
    is_web, page = source.startswith(("http://", "https://")), repositories.PAGE.fullmatch(stem)
    is_file = is_web and not page and Path(stem).name in SPELLINGS
    is_zip = is_web and stem.lower().endswith(ZIPS)
    is_git = bool(REMOTE.match(source)) and not (is_file or is_zip)
    if ref and not is_git:
        raise ConfigError(tr("--ref is for a git URL."))
    if is_file:
        (top := _top(Path(stem).parent, scratch)).mkdir(parents=True)
        _download(source, top / FILE, settings)
        return _inside(top, subfolder)
    if is_git:
        if page:
            stem = source = page[1]
            ref, subfolder = ref or unquote(page[2]), subfolder or unquote(page[3])
        file = repositories.archive(source, ref or "HEAD", subfolder or ".", scratch)
    elif os.path.isdir(local):
        return _inside(local, subfolder)
    elif os.path.isfile(local):
        file = local
    else:
        _download(source, file, settings)
    archives.unpack(file, top := _top(Path(stem), scratch))
    return _inside(top, subfolder)


def _top(source: Path, scratch: Path) -> Path:
    """A skill at the top with no name of its own is named after the source."""
    return scratch / "files" / (re.sub(r"\W+", "-", source.stem)[-64:].strip("-") or "skill")


def _download(source: str, file: Path, settings: Settings) -> None:
    from raven_skills.hub import Hub, download

    if source.startswith("hub:"):
        Hub(settings).download(source.removeprefix("hub:"), file)
    elif REMOTE.match(source):
        with file.open("wb") as target:
            download(source, target)
    else:
        raise ConfigError(tr("{source!r} is no folder, zip, git URL or hub:ID.", source=source))


def _inside(top: Path, subfolder: str) -> Path:
    folder = Path(os.path.realpath(top / subfolder))
    if not (folder.is_relative_to(top.resolve()) and os.path.isdir(folder)):
        raise ConfigError(tr("The source has no folder {path!r}.", path=subfolder))
    return folder

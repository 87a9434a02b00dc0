"""What the home holds, told by convention alone, so that it is right for plugins that are off."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from raven_kernel import phrase

BACKUPS = "backups"
LOCAL = (BACKUPS, "cache", "logs")
"""Folders at the top that no archive holds, and that a restore leaves where they are."""
SECRET = re.compile(
    r"\.?(secrets?|tokens?|credentials?|cookies)(\.(json|txt|toml|ya?ml|db|sqlite3?))?"
    r"|auth\.json|\.env(\..+)?|.+\.(env|pem|key|p12|pfx)|\.(git|ssh|netrc|npmrc|git-credentials)",
    re.IGNORECASE,
)
PASSING = re.compile(r"__pycache__|\..+\.tmp")
MARKS_OF_A_CACHE = ("CACHEDIR.TAG", "pyvenv.cfg")
# People link config.toml, skills or plugins/mine.py. A deeper link may be anybody's work.
LINK_DEPTH = 2
MAX_DEPTH = 100

REASONS = {
    "secret": phrase("may hold secrets; --secrets takes it"),
    "unreadable": phrase("is not valid TOML, so its secrets cannot be found; --secrets takes it"),
    "cache": phrase("is not worth a backup"),
    "backup": phrase("is a backup itself"),
    "link": phrase("is a link that is broken, circular or too deep to follow"),
    "special": phrase("is not a plain file"),
    "name": phrase("has a name that is not UTF-8, or lies too deep"),
}


@dataclass
class Survey:
    """Paths are relative to the home. `links` gives the target of each one that was followed."""

    home: Path
    secrets: bool
    files: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._look_into(self.home, "")

    def _look_into(self, folder: Path | str, above: str) -> None:
        for entry in _entries(folder):
            name = above + entry.name
            if reason := self._objection(entry, name):
                self.left_out[_printable(name) + "/" * os.path.isdir(entry)] = reason
                continue
            if entry.is_symlink():
                self.links[name] = _printable(os.path.realpath(entry))
            if entry.is_dir():
                self._look_into(entry.path, f"{name}/")
            else:
                self.files.append(name)

    def _objection(self, entry: os.DirEntry[str], name: str) -> str | None:
        names = [entry.name]
        if name in LOCAL:
            return "backup" if name == BACKUPS else "cache"
        if _printable(name) != name or name.count("/") >= MAX_DEPTH:
            return "name"
        if entry.is_symlink():
            target = Path(os.path.realpath(entry))
            around = (self.home, Path(entry.path).parent.resolve())
            circular = any(each.is_relative_to(target) for each in around)
            if name.count("/") >= LINK_DEPTH or circular or not os.path.exists(target):
                return "link"
            names += target.relative_to(os.path.commonpath([target, self.home])).parts
        if not self.secrets and any(map(SECRET.fullmatch, names)):
            return "secret"
        if entry.is_dir():
            marked = any(os.path.exists(f"{entry.path}/{mark}") for mark in MARKS_OF_A_CACHE)
            return "cache" if marked else None
        return None if entry.is_file() else "special"


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    entries = []
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    return (entry for entry in entries if not PASSING.fullmatch(entry.name))


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()

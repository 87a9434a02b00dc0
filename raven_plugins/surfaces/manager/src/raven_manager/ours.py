"""Raven's own distributions, and the place that they come from, which is never an index."""

import os
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from raven_kernel import ConfigError, tr
from raven_manager.distributions import Distributions, local_path, origin_of

HARNESS, KERNEL = "raven-harness", "raven-kernel"


@dataclass(frozen=True)
class Member:
    name: str
    description: str
    kind: str

    @property
    def distribution(self) -> str:
        return f"raven-plugin-{self.name.replace('_', '-')}"


@cache
def members() -> dict[str, Member]:
    """By the name of their distribution."""
    kinds = tomllib.loads(Path(__file__).with_name("ours.toml").read_text("utf-8"))
    found = (Member(name, about, kind) for kind in kinds for name, about in kinds[kind].items())
    return {each.distribution: each for each in found}


def is_ours(distribution: str) -> bool:
    return distribution in (HARNESS, KERNEL) or distribution in members()


def member_named(name: str) -> Member | None:
    """By its plugin's name or its distribution's, in a normal form."""
    return members().get(name) or members().get(f"raven-plugin-{name}")


@dataclass(frozen=True)
class Source:
    """A `tree` is a clone, a `packed` one is a repository or an archive."""

    layout: Literal["tree", "packed", "wheels"]
    url: str
    subdirectory: str = ""
    editable: bool = False

    def url_of(self, member: Member) -> str:
        folder = f"raven_plugins/{member.kind}/{member.name}"
        if self.layout == "packed":
            # Older pips refuse a repository's URL that has no host.
            url = self.url.replace("+file:///", "+file://localhost/")
            return f"{url}#subdirectory={Path(self.subdirectory, folder).as_posix()}"
        if self.layout == "tree":
            return f"{self.url}/{folder}"
        stem = f"{member.distribution.replace('-', '_')}-{version(KERNEL)}"
        return f"{self.url}/{stem}-py3-none-any.whl"

    def lacks(self, member: Member) -> bool:
        """Only what is on this machine can be known to be missing."""
        url = self.url if self.layout == "packed" else self.url_of(member)
        if url.startswith("git+"):
            url = url.removeprefix("git+").rpartition("@")[0] or url.removeprefix("git+")
        path = local_path(url)
        if path and self.layout == "tree":
            path /= "pyproject.toml"
        return path is not None and not path.exists()


def installed_from(distributions: Distributions) -> Source | None:
    """The root's record comes first: pip builds the members of a git URL in a passing folder."""
    for name in (HARNESS, KERNEL):
        if not (name in distributions and (origin := origin_of(distributions[name]))):
            continue
        url, subdirectory = origin["url"].rstrip("/"), origin.get("subdirectory", "")
        if "dir_info" in origin:
            editable = origin["dir_info"].get("editable", False)
            return Source("tree", url.removesuffix("/raven_kernel"), editable=editable)
        if url.endswith(".whl"):
            return Source("wheels", url.rpartition("/")[0])
        if control := origin.get("vcs_info"):
            url = f"{control['vcs']}+{url}@{control['commit_id']}"
        return Source("packed", url, subdirectory.removesuffix("raven_kernel"))
    return None


def named_source(text: str) -> Source:
    if "://" in text and not text.startswith("file:"):
        url, _, subdirectory = text.partition("#subdirectory=")
        return Source("packed", url, subdirectory)
    path = (local_path(text) or Path(os.path.expanduser(text))).resolve()
    if (path / "raven_plugins").is_dir():
        return Source("tree", path.as_uri())
    if any(path.glob("raven_*.whl")):
        return Source("wheels", path.as_uri())
    raise ConfigError(
        tr("{place} is not a clone of Raven, a folder of its wheels or a git URL.", place=text)
    )

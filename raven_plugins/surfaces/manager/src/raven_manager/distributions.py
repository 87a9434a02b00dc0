"""What is installed in Raven's environment, and what needs what."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import invalidate_caches
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from raven_kernel import Json

Distributions = dict[str, Distribution]


def normal(name: str) -> str:
    return canonicalize_name(name)


def scan() -> Distributions:
    invalidate_caches()
    found: Distributions = {}
    for each in distributions():
        if name := each.name if each.read_text("METADATA") else None:
            found.setdefault(normal(name), each)
    return found


def origin_of(distribution: Distribution) -> Json:
    """Its PEP 610 record, which is empty if it came from an index."""
    origin: Json = json.loads(distribution.read_text("direct_url.json") or "{}")
    return origin


def local_path(url: str) -> Path | None:
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def without_login(text: str) -> str:
    """An address may hold a password, or a token in its query."""
    text = re.sub(r"://[^/\s]*@", "://***@", text)
    return re.sub(r"(://[^\s?]*\?)\S+", r"\1***", text)


def parse_requirement(text: str) -> Requirement | None:
    with suppress(InvalidRequirement, RecursionError):
        return Requirement(text)
    return None


def needs(distribution: Distribution, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    contexts = [{"extra": extra} for extra in ("", *extras)]
    for need in filter(None, map(parse_requirement, distribution.requires or ())):
        if not need.marker or any(map(need.marker.evaluate, contexts)):
            yield need


def all_needs(names: Iterable[str], installed: Distributions) -> list[Requirement]:
    """What these distributions need, and what that needs in turn."""
    found = [Requirement(name) for name in names]
    seen = set()
    for need in found:
        name = normal(need.name)
        if name in installed and (key := (name, frozenset(need.extras))) not in seen:
            seen.add(key)
            found += needs(installed[name], need.extras)
    return found


def entries(distribution: Distribution, *groups: str) -> list[str]:
    return [each.name for each in distribution.entry_points if each.group in groups]


def plugins_in(distribution: Distribution) -> list[str]:
    return entries(distribution, "raven.plugins", "raven.optional")


def commands_in(distribution: Distribution) -> list[str]:
    return entries(distribution, "raven.commands")


def is_uninstalled_project(folder: str) -> bool:
    try:
        project = tomllib.loads(Path(folder, "pyproject.toml").read_text("utf-8"))["project"]
        return normal(project["name"]) not in scan()
    except (OSError, ValueError, KeyError):
        return False

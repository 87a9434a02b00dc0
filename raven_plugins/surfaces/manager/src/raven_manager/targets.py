"""Turns what was typed after `install` into what an installer is given."""

import os
import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote

from raven_kernel import Config, ConfigError, RavenError, suggest, tr
from raven_manager.catalogues import Entry, other_entries, own_entries
from raven_manager.distributions import (
    Distributions,
    local_path,
    normal,
    origin_of,
    parse_requirement,
    plugins_in,
    without_login,
)
from raven_manager.ours import Member, Source, is_ours, member_named
from raven_manager.talk import confirm, say

ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclass(frozen=True)
class Target:
    """`name` is the distribution's, if that can be told without building it."""

    spec: str
    name: str | None = None
    editable: bool = False

    @property
    def arguments(self) -> list[str]:
        return ["--editable", self.spec] if self.editable else [self.spec]


@dataclass
class Resolver:
    config: Config
    installed: Distributions
    source: Source | None
    upgrade: bool
    yes: bool

    def resolve(self, text: str, editable: bool = False) -> Target | None:
        """`None` if there is nothing to install."""
        if not (text := text.strip()) or text.startswith("-"):
            raise ConfigError(tr("{text!r} is not a name, a path or a URL.", text=text))
        need = parse_requirement(text)
        if need and need.url:
            return _foreign(Target(text, normal(need.name), editable))
        if re.match(r"[\w+]+://", text) and not text.startswith("file:"):
            return _foreign(Target(text, _wheel_name(text), editable))
        if editable or not need or need.name.endswith(ARCHIVES):
            return _foreign(_from_path(text, editable))
        name = normal(need.name)
        if member := member_named(name):
            return self._own(member)
        if need.specifier or is_ours(name):
            return _foreign(Target(text, name))
        return self._from_name(text, name, bool(need.extras))

    def _own(self, member: Member) -> Target | None:
        if member.distribution in self.installed:
            say(tr("{name} is already installed, and is upgraded with Raven.", name=member.name))
            return None
        if not self.source or self.source.lacks(member):
            raise RavenError(f"{no_source(self.source)} {how_to_name_a_source(member.name)}")
        return own_target(member, self.source)

    def _from_name(self, text: str, name: str, has_extras: bool) -> Target | None:
        for distribution, each in self.installed.items():
            if name in (distribution, *map(normal, plugins_in(each))) and not has_extras:
                if not self.upgrade:
                    say(tr("{name} is already installed. To upgrade it, add -U.", name=text))
                    return None
                if not origin_of(each) and name not in self._catalogued:
                    return Target(distribution, distribution)
        if (entry := self._catalogued.get(name)) and not has_extras:
            what = without_login(entry.install)
            say(tr("{place} gives {what} for {name}.", place=entry.catalogue, what=what, name=text))
            return Target(entry.install, entry.distribution)

        warning = tr(
            "{name} is in no catalogue, so it would come from the package index, "
            "where anybody can publish under that name.",
            name=text,
        )
        known = [each.name for each in (*own_entries(), *self._catalogued.values())]
        known += [plugin for each in self.installed.values() for plugin in plugins_in(each)]
        if Path(text).is_dir():
            warning += " " + tr("For the folder here, write ./{name}.", name=text)
        elif hint := near(name.removeprefix("raven-").removeprefix("plugin-"), known):
            warning += f" {hint}"
        confirm(warning, self.yes)
        return Target(text, name)

    @cached_property
    def _catalogued(self) -> dict[str, Entry]:
        entries, failures, _ = other_entries(self.config)
        # An unread catalogue may hold the name, and then the index's package would be a stranger's.
        if failures:
            raise RavenError("\n".join(failures))
        return {normal(each.name): each for each in entries}


def own_target(member: Member, source: Source) -> Target:
    url = source.url_of(member)
    spec = str(local_path(url) or f"{member.distribution} @ {url}")
    return Target(spec, member.distribution, source.editable)


def extras_of(spec: str) -> list[str]:
    if need := parse_requirement(spec):
        return sorted(need.extras)
    return re.findall(r"[\w.-]+", _split_extras(spec)[1])


def name_from_origin(target: Target, installed: Distributions) -> str:
    """The distribution that records the target's path or URL as its origin, or nothing."""

    def place(text: str) -> str:
        text = re.sub(r"^\w+\+|(?<=://)[^/]*@|[?#].*", "", text)
        return unquote(re.sub(r"^file://|(\.git)?(@[^@]*)?/?$", "", text))

    spec = _split_extras(target.spec)[0]
    inner = parse_qs(spec.partition("#")[2]).get("subdirectory", [None])[0]
    wanted = (place(spec if "://" in spec else Path(spec).as_uri()), inner)
    for name, each in installed.items():
        origin = origin_of(each)
        if origin and (place(origin["url"]), origin.get("subdirectory")) == wanted:
            return name
    return ""


def near(name: str, known: list[str]) -> str:
    from difflib import get_close_matches

    return suggest(name, known) if get_close_matches(name, known, 1) else ""


def no_source(source: Source | None) -> str:
    if source is None:
        return tr("There is no record of where Raven was installed from.")
    place = local_path(source.url) or without_login(source.url)
    return tr("Raven's own plugins come from {place}, which no longer has them all.", place=place)


def how_to_name_a_source(name: str) -> str:
    return tr(
        "Name a clone, a folder of wheels or a git URL: raven plugins install {name} --from PLACE",
        name=shlex.quote(name),
    )


def refuse_own(distribution: str) -> RavenError:
    text = tr("{name} is part of Raven, and is not replaced from here.", name=distribution)
    if member := member_named(distribution):
        text += f" {how_to_name_a_source(member.name)}"
    return ConfigError(text)


def _foreign(target: Target) -> Target:
    if target.name and is_ours(target.name):
        raise refuse_own(target.name)
    return target


def _from_path(text: str, editable: bool) -> Target:
    place, extras = _split_extras(text)
    path = (local_path(place) or Path(os.path.expanduser(place))).absolute()
    if not os.path.exists(path):
        raise ConfigError(tr("There is no file or folder {path}.", path=path))
    if path.suffix == ".py":
        raise ConfigError(
            tr("A plugin file needs no installing: put it in the plugins folder of Raven's home.")
        )
    name = _wheel_name(path.name)
    with suppress(OSError, ValueError, KeyError, TypeError):
        name = normal(
            tomllib.loads((path / "pyproject.toml").read_text("utf-8"))["project"]["name"]
        )
    return Target(os.path.normpath(path) + extras, name, editable)


def _wheel_name(place: str) -> str | None:
    file = re.split("[?#]", place)[0].rpartition("/")[2]
    return normal(file.partition("-")[0]) if file.endswith(".whl") else None


def _split_extras(text: str) -> tuple[str, str]:
    place = re.sub(r"\[[\w, .-]*\]$", "", text)
    return place, text[len(place) :]

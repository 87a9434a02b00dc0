"""One skill, and its SKILL.md."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from raven_kernel import ConfigError, Event, tr, well_formed

FILE = "SKILL.md"
SPELLINGS = (FILE, "skill.md", "Skill.md", "SKILL.MD")
MAX_BYTES = 500_000
MAX_NAME = 64
MAX_DESCRIPTION = 4096
VENDORS = ("raven", "nanobot", "openclaw", "moltbot", "clawdbot", "clawdis")

State = Literal["ready", "invalid", "unavailable", "blocked", "shadowed"]


@dataclass(frozen=True)
class Skill:
    """`problem` says why it is not `ready`. `needs` has the lists bins, anyBins, env and os."""

    name: str
    description: str
    folder: Path
    source: str = ""
    problem: str | None = None
    state: State = "ready"
    body: str = field(default="", repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    needs: Mapping[str, list[str]] = field(default_factory=dict)
    always: bool = False
    for_model: bool = True
    for_user: bool = True

    @property
    def is_offered(self) -> bool:
        return self.for_model and self.state == "ready"


@dataclass(frozen=True)
class SkillRead(Event):
    """The model has been given a skill's body."""

    name: str
    folder: Path


def check_name(name: str) -> None:
    """Refuses a name that the Agent Skills specification does not allow a new skill."""
    if (
        len(name) > MAX_NAME
        or name != name.lower()
        or not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name)
    ):
        text = tr(
            "{name!r} cannot name a skill. "
            "Use up to 64 lowercase letters and digits, with single hyphens between them.",
            name=name[:100],
        )
        raise ConfigError(text)


def is_name(name: str) -> bool:
    """Skills in the wild also have capitals, dots and underscores in theirs."""
    return len(name) <= MAX_NAME and bool(re.fullmatch(r"\w[\w.-]*", name))


def render_skill(
    name: str, description: str, body: str, metadata: Mapping[str, Any] | None = None
) -> str:
    """The text of a SKILL.md."""
    import yaml

    check_name(name)
    head: dict[str, Any] = {"name": name, "description": _one_line(description)}
    if metadata:
        head["metadata"] = dict(metadata)
    dumper = type("Dumper", (yaml.SafeDumper,), {"ignore_aliases": lambda *_: True})
    written = yaml.dump(head, Dumper=dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return f"---\n{written}---\n\n{body.strip()}\n"


def read_skill_file(path: Path, source: str = "") -> Skill:
    """From a SKILL.md, or its folder. What is wrong with it is its `problem`, and is not raised."""
    if path.is_dir() and path.name not in SPELLINGS:
        path = next((path / name for name in SPELLINGS if (path / name).exists()), path / FILE)
    try:
        return _parse(_read(path), path.parent, source)
    except ConfigError as error:
        return invalid(path.parent, source, str(error))


def invalid(folder: Path, source: str, problem: str) -> Skill:
    return Skill(_name("", folder), "", folder, source, problem, "invalid")


def _read(path: Path) -> str:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise ConfigError(tr("Its SKILL.md is not a plain file."))
        if status.st_size > MAX_BYTES:
            raise ConfigError(tr("Its SKILL.md is over {most:,} bytes. Split it.", most=MAX_BYTES))
        if "\0" in (text := path.read_text("utf-8-sig")):
            raise UnicodeError  # UTF-16 with no mark decodes, as nonsense
        return text
    except UnicodeError:
        raise ConfigError(tr("Its SKILL.md is not UTF-8 text. Save it as UTF-8.")) from None
    except OSError as error:
        raise ConfigError(tr("It cannot be read: {why}.", why=error.strerror)) from None


def _parse(text: str, folder: Path, source: str) -> Skill:
    from raven_skills.front_matter import split

    fields, body = split(text)
    description = _one_line(str(fields.get("description") or _first_paragraph(body)))
    if not description:
        raise ConfigError(tr("It has no description. Give it one in its front matter."))
    metadata = _table(fields.get("metadata"))
    ours = next((_table(metadata[key]) for key in VENDORS if key in metadata), {})
    options = fields | metadata | ours
    requires = _table(options.get("requires"))
    needs = {kind: _words(requires.get(kind)) for kind in ("bins", "anyBins", "env")}
    needs["os"] = _words(options.get("os") or requires.get("os") or fields.get("platforms"))
    return Skill(
        _name(str(fields.get("name") or "").strip(), folder),
        description[:MAX_DESCRIPTION],
        folder,
        source,
        body=body,
        metadata=metadata,
        needs={kind: names for kind, names in needs.items() if names},
        always=_is_true(options.get("always")),
        for_model=not _is_true(options.get("disable-model-invocation")),
        for_user=_is_true(options.get("user-invocable", True)),
    )


def _name(stated: str, folder: Path) -> str:
    slugs = (
        "-".join(re.findall(r"\w+", each.lower()))[:MAX_NAME] for each in (folder.name, stated)
    )
    return next(filter(is_name, (stated, folder.name)), "") or next(filter(None, slugs), "skill")


def _first_paragraph(body: str) -> str:
    return re.sub(r"(?m)^#.*$", "", body).strip().partition("\n\n")[0]


def _one_line(text: str) -> str:
    return " ".join(well_formed(text).split())


def _table(value: object) -> dict[str, Any]:
    """The specification allows only strings in `metadata`, so some hold JSON."""
    if isinstance(value, str):
        from pydantic_core import from_json

        try:
            value = from_json(well_formed(value))
        except ValueError:
            return {}
    return value if isinstance(value, dict) else {}


def _words(value: object) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return [
        word for each in listed if isinstance(each, str) for word in re.findall(r"[!-+\--~]+", each)
    ]


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")

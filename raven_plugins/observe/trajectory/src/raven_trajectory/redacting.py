"""Makes a copy of a bundle that may be shared, and that replays as the original does."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from raven_kernel import Json, Message, default_home, well_formed
from raven_secrets import Redactor, suspects_in
from raven_tracing import Setup, Span, ToolDefinition
from raven_trajectory.anonymous import Anonymous
from raven_trajectory.bundle import LINES, MANIFEST, Bundle, Manifest
from raven_trajectory.renumbering import renumbered

SUMMARY = "redaction.json"
# Under these keys the names are a tool's own, and mean nothing to a bundle.
FREE_FORM = ("arguments", "parameters")
IDS = ("id", "call_id")
MOMENT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{8,18}(Z|[+-]\d\d:\d\d)")
BINARY = re.compile(r"(?<=;base64,)[\w+/=%-]{16,}|(?<![\w+/=-])[\w+/=-]{1000,}", re.ASCII)
WHITE_PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJgggAA"
)


@dataclass(frozen=True)
class Residual:
    """`sha256` is that of the suspect text, of which `preview` shows too little to use."""

    file: str
    sha256: str
    preview: str


def redact(bundle: Bundle, config: Path | None = None) -> Bundle:
    """`config` is a settings file whose secrets go too, besides those of the usual one."""
    home = default_home()
    usual = [file for file in [home / "config.toml"] if os.path.lexists(file)]
    redactor = Redactor.of_machine(home, *usual, *filter(None, [config]))
    bundle = renumbered(bundle)
    parts = _parts(bundle)
    for text in dict.fromkeys(text for part in parts.values() for text in _texts(part)):
        redactor.learn(text)
    redactor.learn([*parts.values()])
    copy = _Copy(
        redactor, Anonymous(bundle), {*bundle.artifacts, *bundle.manifest.missing_artifacts}
    )
    spans, verdicts, session = (copy(parts[name]) for name in LINES)
    result = Bundle(
        Manifest.model_validate(copy(parts[MANIFEST])),
        spans,
        {ref: copy(data) for ref, data in bundle.artifacts.items()},
        verdicts,
        session,
        {name: copy(data) for name, data in bundle.others.items() if name != SUMMARY},
    )
    result.others[SUMMARY] = {
        "format_version": 1,
        "known_secrets": dict(redactor.known),
        "shapes": dict(redactor.shapes),
        "left_out": dict(+copy.left_out),
        "residuals": dict(Counter(each.file for each in residuals(result))),
    }
    return result


def residuals(bundle: Bundle) -> list[Residual]:
    """What looks like a secret, once for each file. It is the same on every machine."""
    suspects = cache(lambda text: list(suspects_in(text)))
    found = (
        Residual(file, sha256(well_formed(each).encode()).hexdigest(), _preview(each))
        for file, part in _parts(bundle).items()
        for text in _texts(part, without=IDS)
        if not re.fullmatch(rf"{WHITE_PIXEL}\d{{8}}", text)
        for each in suspects(text)
    )
    return list(dict.fromkeys(found))


class _Copy:
    """Equal texts come out equal, which is what keeps a replay in step."""

    def __init__(self, redactor: Redactor, anonymous: Anonymous, refs: set[str]) -> None:
        self._redactor, self._anonymous = redactor, anonymous
        self._done = {word: word for word in (*_format_words(), *refs)}
        self._images: dict[str, int] = {}
        self.left_out: Counter[str] = Counter()

    def __call__(self, value: Any, free: bool = False) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list | tuple):
            return [self(each, free) for each in value]
        if isinstance(value, dict):
            return self._table(value, free)
        if free and isinstance(value, int) and (text := self._text(str(value))) != str(value):
            return text
        return value

    def _table(self, table: Json, free: bool) -> Json:
        copy: Json = {}
        for key, value in table.items():
            if not free and key == "opaque":
                self.left_out["opaque"] += bool(value)
            elif not free and key == "images" and isinstance(value, list):
                self.left_out["images"] += len(value)
                copy[key] = list(map(self._blank, value))
            else:
                name = self._text(key)
                name += f"#{len(copy)}" if name in copy else ""
                copy[name] = self(value, free or key in FREE_FORM)
        return copy

    def _blank(self, image: object) -> Json:
        """Different images stay different, or the loop would take their calls for repeats."""
        number = self._images.setdefault(str(image), len(self._images))
        return {"media_type": "image/png", "data": f"{WHITE_PIXEL}{number:08}"}

    def _text(self, text: str) -> str:
        if MOMENT.fullmatch(text):
            return text
        if text not in self._done:
            redacted = BINARY.sub(self._binary, self._redactor.redact(well_formed(text)))
            self._done[text] = self._anonymous(redacted)
        return self._done[text]

    def _binary(self, found: re.Match[str]) -> str:
        if len(set(found[0])) < 5:  # a rule or a filler
            return found[0]
        self.left_out["binary"] += 1
        return "[redacted:binary]"


@cache
def _format_words() -> set[str]:
    """The format's own names and states stay, even if a password happens to be one of them."""
    schema = TypeAdapter(Span | Message | Setup | ToolDefinition | Manifest).json_schema()
    words = {text for text in _texts(schema) if re.fullmatch("[a-z_]+", text)}
    return words | {"after", "add", "system", "tools", "actor", "rights", "mode", "workspace"}


def _parts(bundle: Bundle) -> dict[str, Any]:
    lines = zip(LINES, (bundle.spans, bundle.verdicts, bundle.session), strict=True)
    artifacts = {f"artifacts/{ref}.json": data for ref, data in bundle.artifacts.items()}
    others = {name: data for name, data in bundle.others.items() if name != SUMMARY}
    return {MANIFEST: bundle.manifest.model_dump(mode="json"), **dict(lines), **artifacts, **others}


def _texts(value: Any, without: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each, without)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield key
            if key not in without:
                yield from _texts(each, () if key in FREE_FORM else without)


def _preview(text: str) -> str:
    return f"{text[: min(len(text) // 5, 4)]}… ({len(text)})"

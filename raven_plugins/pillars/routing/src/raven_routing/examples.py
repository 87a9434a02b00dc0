"""The file of examples, and the search for those that are near a message."""

import json
import os
import re
import tomllib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from raven_kernel import (
    REHEARSAL,
    ConfigError,
    Fault,
    Json,
    Model,
    Raven,
    in_thread,
    read_table,
    tr,
)
from raven_routing.roster import Roster
from raven_routing.rules import ends_of
from raven_routing.settings import Share, Table, Texts, listed
from raven_search import EMBEDDER, Document, Hit, Index

MAX_BYTES = 20_000_000
FAULTS_SHOWN = 5
NEIGHBOURS = 10
QUERY_ENDS = 1000
# A hit that scores much less than the best has only a word or two in common with the message.
LEAST_SHARE_OF_BEST = 0.5
SOURCE = "examples"


class Example(Table):
    text: Texts
    quality: Annotated[dict[str, Share], Field(min_length=1)]


class ExamplesFile(Table):
    version: Literal[1] = 1
    examples: Annotated[list[Example], Field(min_length=1)]


class Examples:
    def __init__(self, index: Index, models: dict[str, Model]) -> None:
        self._index, self._models = index, models

    async def near(self, text: str) -> list[Hit]:
        hits = await self._index.search(ends_of(text, QUERY_ENDS), NEIGHBOURS, strict=True)
        return [hit for hit in hits if hit.score >= LEAST_SHARE_OF_BEST * hits[0].score]

    def qualities(self, near: Sequence[Hit], least: int) -> list[tuple[Model, float]]:
        """Of the models that `least` examples rate. A nearer example counts for more."""
        found = []
        for name, model in self._models.items():
            rating = [hit for hit in near if name in hit.data]
            if len(rating) >= least:
                total = sum(hit.score * hit.data[name] for hit in rating)
                found.append((model, total / sum(hit.score for hit in rating)))
        return found


@asynccontextmanager
async def open_examples(raven: Raven, name: str, roster: Roster) -> AsyncIterator[Examples]:
    """The file is parsed only if it has changed, so its stamp also holds the models' names."""
    file = raven.config.file.parent / os.path.expanduser(name)
    content = _read(file, roster.place("examples"))
    digest = sha256(content).hexdigest()
    cache = raven.home / "cache" / "routing" / f"{sha256(os.fsencode(file)).hexdigest()[:12]}.db"
    index = Index() if raven.find(REHEARSAL) else Index(cache, raven.find(EMBEDDER))
    async with index:
        indexed, *names = json.loads((await index.stamps()).get(SOURCE, '[""]'))
        documents = None
        if indexed != digest:
            documents = await in_thread(_parse, file, content)
            names = sorted({name for each in documents for name in each.data})
        models = {name: roster.find(name, str(file))[0] for name in names}
        if documents:
            await index.replace(SOURCE, documents, json.dumps([digest, *names]))
        yield Examples(index, models)


def _read(file: Path, place: str) -> bytes:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES + 1)
    except OSError as error:
        text = tr("cannot read {file}: {why}.", file=file, why=error.strerror)
        raise ConfigError(f"{place}: {text}") from None
    if len(content) > MAX_BYTES:
        text = tr("a file of examples may hold {most:,} bytes at most.", most=MAX_BYTES)
        raise ConfigError(f"{file}: {text}")
    return content


def _parse(file: Path, content: bytes) -> list[Document]:
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: {tr('it is not UTF-8 text. Save it as UTF-8.')}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {tr('not valid TOML: {why}.', why=error)}") from None
    found = read_table(ExamplesFile, _escaped(table))
    if isinstance(found, list):
        raise ConfigError("\n".join(_describe(file, each) for each in found[:FAULTS_SHOWN]))
    rated = [(text, each.quality) for each in found.examples for text in listed(each.text)]
    return [Document(str(n), text, SOURCE, data=quality) for n, (text, quality) in enumerate(rated)]


def _escaped(table: Json) -> Json:
    """Examples are text: a `${NAME}` in one is not a variable."""
    text = json.dumps(table, ensure_ascii=False, default=str)
    escaped: Json = json.loads(re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", text))
    return escaped


def _describe(file: Path, fault: Fault) -> str:
    key = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in fault.key)
    return f"{file}: {key[1:]}: {fault.text}"

"""Finds sessions by what was said in them. Only those that have changed are read again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raven_kernel import SESSIONS, Raven, SessionInfo
from raven_search import EMBEDDER, Document, Index, best_part, pieces
from raven_sessions.steps import Step, steps_of
from raven_sessions.transcript import one_line

WIDTH = 80
# One session's many matches may fill a list of hits, and then a longer one is asked for.
HITS_A_SESSION = (10, 500)


@dataclass(frozen=True)
class Hit:
    message: int
    snippet: str


async def search(
    raven: Raven, query: str, workspace: Path | None, limit: int
) -> list[tuple[SessionInfo, Hit]]:
    """Each session's best match, best first."""
    store = raven.service(SESSIONS)
    known = {info.name: info for info in await store.list()}
    async with Index(_index_file(raven), raven.find(EMBEDDER)) as index:
        stamps = await index.stamps()
        for name in stamps.keys() - known.keys():
            await index.remove_source(name)
        for name, info in known.items():
            if stamps.get(name) != (stamp := info.updated.isoformat()):
                steps = steps_of((await store.read(name)).messages)
                await index.replace(name, _documents(info, steps), stamp)
        for depth in HITS_A_SESSION:
            hits = await index.search(query, limit * depth, str(workspace) if workspace else None)
            best = {hit.source: hit for hit in reversed(hits)}
            if len(best) >= limit or len(hits) < limit * depth:
                break
    ranked = sorted(best.values(), key=lambda hit: -hit.score)[:limit]
    return [(known[e.source], Hit(e.data["message"], _snippet(e.text, query))) for e in ranked]


async def forget(raven: Raven, session: str) -> None:
    if (file := _index_file(raven)).exists():
        async with Index(file) as index:
            await index.remove_source(session)


def _index_file(raven: Raven) -> Path:
    return raven.home / "cache" / "sessions" / "index.db"


def _documents(info: SessionInfo, steps: Sequence[Step]) -> Iterator[Document]:
    for step in steps:
        for offset, piece in pieces("\n".join(filter(None, _texts(step)))):
            key, data = f"{step.number}:{offset} {info.name}", {"message": step.number}
            yield Document(key, piece, info.name, str(info.workspace), data=data)


def _texts(step: Step) -> Iterator[str]:
    yield step.message.text
    for call, result in step.calls():
        yield " ".join([call.name, *_values(call.arguments)])
        if result:
            yield result.text


def _values(value: object) -> Iterator[str]:
    """As they were meant, without JSON's escapes."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)


def _snippet(piece: str, query: str) -> str:
    start = best_part(piece, query, WIDTH)
    return "…" * bool(start) + one_line(piece[start:], WIDTH)

"""Whether a case is fit to be committed. Nothing is replayed, and no plugin is imported."""

import os
from collections.abc import Iterator, Sequence
from contextvars import copy_context
from pathlib import Path

from raven_kernel import Config, RavenError, installed, suggest, tr
from raven_tracing import ModelSpan, ToolSpan, Trace
from raven_trajectory.bundle import Bundle
from raven_trajectory.redacting import residuals
from raven_trajectory.regression.cassette import PLACEHOLDER
from raven_trajectory.regression.clean_room import clean_room
from raven_trajectory.regression.reading import MAX_FILE_BYTES, BadFile, too_large
from raven_trajectory.regression.schemas import MESSAGE, Contract, Expectation, M, read
from raven_trajectory.replaying import check_whole

MAX_CASE_BYTES = 1024 * 1024
PARTS = ("expect.yaml", "case.yaml", "cassette")


def cases_under(folder: Path) -> list[Path]:
    """Also those that lack a part, which pytest would pass over in silence."""
    return sorted({path.parent for part in PARTS for path in folder.rglob(part)})


def problems_of(folder: Path) -> list[str]:
    if not folder.is_dir():
        return [tr("There is no such folder.")]
    if problems := list(oversized(folder)):
        return problems

    def schema(model: type[M], name: str) -> M | None:
        try:
            return read(model, folder / name)
        except BadFile as error:
            problems.extend(str(error).split("\n"))
            return None

    expected, contract = schema(Expectation, "expect.yaml"), schema(Contract, "case.yaml")
    if expected:
        problems += (f"expect.yaml: {each}" for each in _unusable(expected, folder))
    try:
        check_whole(cassette := Bundle.load(folder / "cassette"))
    except RavenError as error:
        return [*problems, f"cassette: {error}"]
    problems += _surplus(cassette, folder / "cassette")
    if expected:
        problems += (f"expect.yaml: {each}" for each in _unreachable(expected, cassette.traces))
    if contract:
        problems += unreviewed(cassette, {each.sha256 for each in contract.reviewed_residuals})
    return problems


def oversized(folder: Path) -> Iterator[str]:
    sizes = {path: path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}
    for path, size in sizes.items():
        if size > MAX_FILE_BYTES:
            yield f"{path.relative_to(folder)}: {too_large()}"
    if (total := sum(sizes.values())) > MAX_CASE_BYTES:
        yield tr(
            "The case holds {size:,} KB, and may hold {most:,}. Record a shorter run.",
            size=-(-total // 1024),
            most=MAX_CASE_BYTES // 1024,
        )


def unreviewed(cassette: Bundle, reviewed: set[str]) -> Iterator[str]:
    for each in {e.sha256: e for e in residuals(cassette) if e.sha256 not in reviewed}.values():
        yield tr(
            "cassette/{file}: {preview} may be a secret. If it is none, add it to "
            "reviewed_residuals in case.yaml, with a note and sha256: {sha256}",
            file=each.file,
            preview=each.preview,
            sha256=each.sha256,
        )


def not_installed(plugin: str) -> str | None:
    names = {e.name for e in installed() if e.group in ("raven.plugins", "raven.optional")}
    text = tr("no plugin {name!r} is installed.", name=plugin)
    return None if plugin in names else f"{text} {suggest(plugin, names)}"


def _surplus(cassette: Bundle, folder: Path) -> Iterator[str]:
    """What a replay does not read has no reason to be published."""
    traces = cassette.traces
    wanted = Bundle.of("", traces).files()
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    for name in sorted(set(found) - wanted.keys() - {".DS_Store"}):
        yield tr("cassette/{file}: a replay does not read it. Delete it.", file=name)
    systems = {t.payloads.prompt(span.prompt).system for t in traces for span in t.of(ModelSpan)}
    if any(cassette.artifacts.get(ref) != PLACEHOLDER for ref in systems):
        yield tr("cassette: it is a whole bundle. Make it with `raven trajectory minimize`.")


def _unusable(expected: Expectation, folder: Path) -> Iterator[str]:
    for each in expected.plugins:
        if not each.endswith(".py"):
            if problem := not_installed(each):
                yield f"plugins: {problem}"
        elif Path(each).is_absolute() or not os.path.isfile(folder / each):
            yield tr("plugins: {file} is not a file's path from the case's folder.", file=each)
    try:
        with clean_room() as room:
            copy_context().run(Config, room, overrides=expected.settings)  # it sets the language
    except RavenError as error:
        yield from (f"settings: {e.removeprefix('options: ')}" for e in str(error).split("\n"))


def _unreachable(expected: Expectation, traces: Sequence[Trace]) -> Iterator[str]:
    moments, place = _moments(traces), expected.divergence
    lengths = [len(trace.payloads.messages(e.input)) for trace in traces for e in trace.steps]

    def absent(key: str, kind: str, index: int) -> Iterator[str]:
        # Mended code may make one call more than was recorded.
        if index >= (count := len(moments[kind])) + bool(place and kind != "reply"):
            yield tr(
                "{key}: there is no {kind} {index}. The cassette has {count}, counted from 0.",
                key=key,
                kind=kind,
                index=index,
                count=count,
            )

    def no_message(key: str, index: int, n: int, spare: int) -> Iterator[str]:
        if index < len(lengths) and not -lengths[index] <= n < lengths[index] + spare:
            yield tr(
                "{key}: llm {index} has no message {n}. It has {count}, counted from 0.",
                key=key,
                index=index,
                n=n,
                count=lengths[index],
            )

    stop = None
    if place:
        yield from absent("divergence", place.kind, place.index)
        if found := MESSAGE.fullmatch(place.field or ""):
            yield from no_message("divergence", place.index, int(found[1]), spare=1)
        stop = moments[place.kind].get(place.index)
    for n, check in enumerate(expected.checks):
        yield from absent(key := f"checks[{n}]", check.call, check.index)
        moment = moments[check.call].get(check.index, -1)
        if check.call == "llm" and (place is None or (stop is not None and moment < stop)):
            yield from no_message(key, check.index, check.message, spare=0)
        # A call that is never made is noticed only once the turn has its reply.
        late = place and check.call == "reply" and place.field in (None, "call")
        if expected.mode == "strict" and stop is not None and moment > stop and not late:
            yield tr(
                "{key}: a strict replay stops before it, at {place}. Set mode: warn.",
                key=key,
                place=place,
            )


def _moments(traces: Sequence[Trace]) -> dict[str, dict[int, int]]:
    """When each call and reply comes, by kind and index. The tools of one step come together."""
    moments: dict[str, dict[int, int]] = {"llm": {}, "tool": {}, "reply": {}}
    now = 0
    for trace in traces:
        for span in trace.spans:
            if isinstance(span, ToolSpan):
                moments["tool"][len(moments["tool"])] = now + 1
            elif isinstance(span, ModelSpan) and span.purpose == "main":
                moments["llm"][len(moments["llm"])] = now = now + 2
        moments["reply"][len(moments["reply"])] = now = now + 2
    return moments

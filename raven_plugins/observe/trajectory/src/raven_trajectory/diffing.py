"""Where two recorded runs part."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile, zip_longest
from typing import Any, Literal

from raven_kernel import Json, Message, Usage
from raven_tracing import HistorySpan, ModelSpan, ToolSpan, Trace
from raven_trajectory.comparing import TIME, Histories, Paths, neutral, view
from raven_trajectory.listing import ending

Kind = Literal["llm", "tool", "reply"]
OUTPUT_FOLDER = re.compile(r"<home>/output/[0-9a-f]{12}")


@dataclass(frozen=True)
class Moment:
    """A model call, a tool call or a turn's ending. `index` counts those of its kind, from 0."""

    kind: Kind
    index: int
    trace: Trace
    span: ModelSpan | ToolSpan | None = None


@dataclass(frozen=True)
class Parting:
    """`index` has the place in each of the two runs."""

    kind: Kind
    index: tuple[int, int]
    field: str
    a: Any
    b: Any


@dataclass(frozen=True)
class Totals:
    """Of what was compared, which begins at the model call `from_step`."""

    from_step: int
    models: list[str]
    turns: int
    steps: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    seconds: float
    ending: str


def diff(a: Sequence[Trace], b: Sequence[Trace]) -> tuple[Parting | None, Totals, Totals]:
    places = (each.payloads.setup(each.turn.setup).places for each in (*a, *b))
    paths = _Placeless(neutral(*{repr(each): each for each in places}.values()))
    left, right = list(moments(a)), list(moments(b))
    if _taken_over(b[0]) > _taken_over(a[0]):
        left = _from_where(right, left, paths)
    elif _taken_over(a[0]) > _taken_over(b[0]):
        right = _from_where(left, right, paths)
    return next(_partings(left, right, paths), None), _totals(left), _totals(right)


def moments(traces: Sequence[Trace]) -> Iterator[Moment]:
    steps = calls = 0
    for n, trace in enumerate(traces):
        in_the_models_order = iter(trace.calls)
        for span in trace.spans:
            if isinstance(span, ModelSpan) and span.purpose == "main":
                yield Moment("llm", steps, trace, span)
                steps += 1
            elif isinstance(span, ToolSpan):
                yield Moment("tool", calls, trace, next(in_the_models_order))
                calls += 1
        yield Moment("reply", n, trace)


class _Placeless(Paths):
    """Also without the folder, named after its session, that a long result is kept in."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return OUTPUT_FOLDER.sub("<output>", self._paths(value))
        return super().__call__(value)


def _taken_over(trace: Trace) -> int:
    """The length of its history, if that has messages of its own, as after `--live-from`."""
    found = (m for e in trace.of(HistorySpan) for m in trace.payloads.messages(e.messages))
    history = list(found)
    return len(history) if any(each.turn == trace.id for each in history) else 0


def _from_where(resumed: list[Moment], original: list[Moment], paths: Paths) -> list[Moment]:
    """The original from the call that the other took up, and for as many turns as that ran."""
    if not (sent := _sent(resumed[0])):
        return original
    wanted = [view(each, paths) for each in sent]
    as_long = [n for n, each in enumerate(original) if len(_sent(each)) == len(sent)]
    alike = (n for n in as_long if [view(e, paths) for e in _sent(original[n])] == wanted)
    rest = original[next(alike, as_long[0] if as_long else 0) :]
    ends = [n for n, each in enumerate(rest, 1) if each.kind == "reply"]
    return rest[: ends[: resumed[-1].index + 1][-1]]


def _partings(left: list[Moment], right: list[Moment], paths: Paths) -> Iterator[Parting]:
    histories, prompts = Histories(paths), set()
    for a, b in zip_longest(left, right):
        if a is None or b is None or a.kind != b.kind:
            kind = (a or b).kind
            at = (a or b).index
            yield Parting(kind, (at, at), "next", a and a.kind, b and b.kind)
            return
        pairs: list[tuple[str, Any, Any]] = []
        if isinstance(a.span, ModelSpan) and isinstance(b.span, ModelSpan):
            pairs += histories.differences(_sent(a), _sent(b))
            if (key := (a.span.prompt, b.span.prompt)) not in prompts:
                prompts.add(key)
                pairs.append(("", _prompt(a.trace, key[0], paths), _prompt(b.trace, key[1], paths)))
        pairs.append(("", _outcome(a, paths), _outcome(b, paths)))
        for field, old, new in pairs:
            if old != new:
                yield Parting(a.kind, (a.index, b.index), *_narrowed(field, old, new))


def _sent(moment: Moment) -> tuple[Message, ...]:
    span = moment.span
    return moment.trace.payloads.messages(span.input) if isinstance(span, ModelSpan) else ()


def _prompt(trace: Trace, ref: str, paths: Paths) -> Any:
    prompt = trace.payloads.prompt(ref)
    tools = {each.name: each for each in map(trace.payloads.tool, prompt.tools)}
    told = {name: e.model_dump(include={"description", "parameters"}) for name, e in tools.items()}
    system = TIME.sub("<time>", trace.payloads.text(prompt.system))
    return paths({"tools": sorted(tools), "system": system, "tool": told})


def _outcome(moment: Moment, paths: Paths) -> Any:
    payloads = moment.trace.payloads
    match span := moment.span:
        case ModelSpan():
            fresh = takewhile(lambda each: each.role != "assistant", reversed(_sent(moment)))
            images = [sha256(i.data.encode()).hexdigest()[:16] for e in fresh for i in e.images]
            answer = view(payloads.message(span.output), paths) if span.output else None
            return {"images": images, "answer": answer, "finish": span.finish}
        case ToolSpan():
            call = {"name": span.name, "arguments": span.arguments, "status": span.status}
            return paths(call | {"result": payloads.message(span.result).text})
    end = moment.trace.end
    return paths({"status": ending(moment.trace), "text": payloads.text(end.text) if end else ""})


def _narrowed(field: str, a: Any, b: Any) -> tuple[str, Any, Any]:
    """The first and smallest part in which two values differ."""
    parts: Json = {}
    if isinstance(a, dict) and isinstance(b, dict):
        parts = {f"{field}.{key}".lstrip("."): (a.get(key), b.get(key)) for key in a | b}
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        parts = {f"{field}[{n}]": pair for n, pair in enumerate(zip(a, b, strict=True))}
    inner = (_narrowed(name, *pair) for name, pair in parts.items() if pair[0] != pair[1])
    return next(inner, (field, a, b))


def _totals(run: list[Moment]) -> Totals:
    steps = [each.span for each in run if isinstance(each.span, ModelSpan)]
    turns = [each.trace for each in run if each.kind == "reply"]
    usage = sum((each.usage for each in steps), Usage())
    first = run[0]
    skipped = first.span.at if first.span and first.span not in first.trace.steps[:1] else 0
    return Totals(
        from_step=first.index,
        models=list(dict.fromkeys(each.fallback or each.model for each in steps)),
        turns=len(turns),
        steps=len(steps),
        tool_calls=len(run) - len(steps) - len(turns),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        seconds=round((sum(max(e.at + e.ms for e in t.spans) for t in turns) - skipped) / 1000, 3),
        ending=ending(turns[-1]),
    )

"""A history for a terminal. What was said is indented, so that it cannot pose as a heading."""

from collections.abc import Iterable, Iterator, Sequence

from raven_kernel import Message, SessionInfo, phrase, tr, visible
from raven_sessions.steps import Step, arguments_of

WIDTH = 80
STATES = {
    None: phrase("no result"),
    "ok": phrase("ok"),
    "error": phrase("error"),
    "denied": phrase("denied"),
    "cancelled": phrase("cancelled"),
    "interrupted": phrase("interrupted"),
}


def transcript(info: SessionInfo, steps: Sequence[Step], full: bool) -> str:
    lines = [f"{info.name}  {when(info)}  {info.workspace}"]
    for step in steps:
        lines += ["", f"#{step.number} {step.speaker}", *_indented(_step(step, full))]
    return visible("\n".join(lines))


def when(info: SessionInfo) -> str:
    return f"{info.updated.astimezone():%Y-%m-%d %H:%M}"


def one_line(text: str, width: int) -> str:
    text = text.strip()
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width and len(text) <= width * 20 else f"{line[: width - 1]}…"


def state_of(result: Message | None) -> str:
    return tr(STATES[result.status or "ok" if result else None])


def asides(message: Message) -> Iterator[tuple[str, str]]:
    """What belongs to a message besides its words, each with a label."""
    if message.context:
        yield tr("Context"), message.context
    if message.reasoning:
        yield tr("Reasoning"), message.reasoning


def pictures(message: Message | None) -> list[str]:
    count = len(message.images) if message else 0
    return [tr("({count} image(s))", count=count)] if count else []


def _step(step: Step, full: bool) -> Iterator[str]:
    message = step.message
    for label, text in asides(message):
        if full:
            yield from (f"{label}:", *_indented(text.splitlines()))
        elif not (message.text or message.calls):
            yield f"{label}: {one_line(text, WIDTH)}"
    yield from (*message.text.splitlines(), *pictures(message))
    for call, result in step.calls():
        name, output = one_line(call.name, WIDTH), result.text if result else ""
        if full:
            yield from (f"→ {name} {arguments_of(call)}", f"← {state_of(result)}")
            yield from _indented([*output.splitlines(), *pictures(result)])
        else:
            yield f"→ {name} {one_line(arguments_of(call), WIDTH)}"
            yield " ".join([f"← {state_of(result)}:", one_line(output, WIDTH), *pictures(result)])


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}".rstrip() for line in lines)

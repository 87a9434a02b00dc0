"""A history as a document for other programs: Markdown or JSON."""

import json
import re
from collections.abc import Sequence

from pydantic import TypeAdapter

from raven_kernel import Json, Message, SessionInfo
from raven_sessions.steps import Step, arguments_of, messages_of
from raven_sessions.transcript import asides, pictures, state_of, when

VERSION = 1


def summary(info: SessionInfo) -> Json:
    workspace = str(info.workspace).encode(errors="backslashreplace").decode()
    return {"name": info.name, "workspace": workspace, "updated": info.updated.isoformat()}


def as_json(info: SessionInfo, steps: Sequence[Step]) -> str:
    """Without `opaque`, which is only for the endpoint that wrote it."""
    hidden: Json = {"__all__": {"opaque": True, "calls": {"__all__": {"opaque"}}}}
    messages = TypeAdapter(list[Message]).dump_python(
        messages_of(steps), mode="json", exclude_defaults=True, exclude=hidden
    )
    numbers = (step.number for step in steps for _ in range(1 + len(step.results)))
    numbered = [{"number": n, **each} for n, each in zip(numbers, messages, strict=True)]
    document = {"version": VERSION, **summary(info), "messages": numbered}
    text = json.dumps(document, indent=2, ensure_ascii=False)
    # JSON allows these as they are, but a terminal would act on them.
    unsafe = "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", text)


def as_markdown(info: SessionInfo, steps: Sequence[Step]) -> str:
    """What was said is fenced: a viewer runs none of its HTML and fetches none of its images."""
    blocks = [f"# {_code(info.name)}", f"{when(info)}, {_code(str(info.workspace))}"]
    for step in steps:
        blocks.append(f"## {step.number}. {step.speaker}")
        blocks += [*_fenced(step.message.text), *pictures(step.message)]
        for label, text in asides(step.message):
            blocks += [f"{label}:", *_fenced(text)]
        for call, result in step.calls():
            blocks.append(f"### {_code(call.name)}: {state_of(result)}")
            blocks += _fenced(arguments_of(call, indent=2), "json")
            blocks += [*_fenced(result.text if result else ""), *pictures(result)]
    return "\n\n".join(blocks)


def _fenced(text: str, language: str = "text") -> list[str]:
    fence = _more_backticks_than(text).ljust(3, "`")
    ending = "" if text.endswith("\n") else "\n"
    return [f"{fence}{language}\n{text}{ending}{fence}"] if text else []


def _code(text: str) -> str:
    ticks, space = _more_backticks_than(text), " " * ("`" in text or not text.strip())
    return f"{ticks}{space}{' '.join(text.splitlines())}{space}{ticks}"


def _more_backticks_than(text: str) -> str:
    return "`" + max(re.findall("`+", text), key=len, default="")

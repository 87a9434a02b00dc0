"""A cassette: a bundle with only what a replay reads, fit to be committed."""

from typing import Any

from raven_kernel import Json
from raven_tracing import ModelSpan, Payloads, traces_of
from raven_trajectory.bundle import Bundle
from raven_trajectory.redacting import redact
from raven_trajectory.renumbering import renumbered
from raven_trajectory.replaying import check_whole

PLACEHOLDER = "[left out]"
# The start of a model call and of a joining message stay: they set the replay's clock.
UNREAD: dict[str, Any] = {
    "turn": {"at", "ms", "parent"},
    "history": {"at", "ms"},
    "joined": {"ms"},
    "model": {"ms": True, "first_word": True, "failures": {"__all__": {"at"}}},
    "tool": {"at": True, "ms": True, "approval": {"ms"}},
    "hook": {"at", "ms"},
    "remark": {"at", "ms", "text"},
    "end": {"at", "ms", "usage", "hooks"},
}


def minimize(source: Bundle) -> Bundle:
    check_whole(source)
    # First, since a secret may be recognisable only in a part that is about to go.
    check_whole(redacted := redact(source))
    spans = [
        {"span": span.span}
        | span.model_dump(mode="json", exclude=UNREAD[span.span], exclude_defaults=True)
        for trace in redacted.traces
        for span in trace.spans
        if span.span != "hook" or span.recalled
    ]
    cut = renumbered(Bundle(source.manifest, spans, redacted.artifacts | _placeholders(redacted)))
    traces = traces_of(cut.spans, Payloads(cut.artifacts))
    cassette = Bundle.of(redacted.manifest.attempt_id, traces)
    cassette.manifest.raven_version = redacted.manifest.raven_version
    return cassette


def _placeholders(bundle: Bundle) -> Json:
    """The payloads that stand in for the system texts and the tools' definitions."""
    payloads = bundle.traces[0].payloads
    changed: Json = {"system": PLACEHOLDER}
    tools = {call.tool for trace in bundle.traces for call in trace.calls if call.tool}
    for ref in {span.prompt for trace in bundle.traces for span in trace.of(ModelSpan)}:
        changed[ref] = {"system": "system", "tools": list(payloads.prompt(ref).tools)}
        tools.update(payloads.prompt(ref).tools)
    return changed | {ref: _undescribed(bundle.artifacts[ref]) for ref in tools}


def _undescribed(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _undescribed(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_undescribed, value))
    return PLACEHOLDER if key == "description" and isinstance(value, str) else value

"""Sends spans with the official SDK and exporter, which read the OTEL_* variables themselves."""

import logging
import re
from collections.abc import Sequence
from contextvars import ContextVar

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from raven_kernel import Json, RavenError, tr
from raven_otel.conventions import Translator
from raven_otel.settings import Settings, variable
from raven_tracing import Payloads, traces_of

BATCH = 512
TIMEOUT_SECONDS = 2
_complaints: ContextVar[list[str]] = ContextVar("complaints")


def _keep_complaint(record: logging.LogRecord) -> bool:
    """The exporter says why it failed only in its log, which would print at every attempt."""
    if (kept := _complaints.get(None)) is not None:
        kept.append(record.getMessage())
    return kept is None


def _cause(complaint: str) -> str:
    """The system's own words if they are there, and never the address, which may hold a key."""
    found = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)", complaint)
    return found[1] if found else re.sub(r"url: \S+|\S+://\S+", "...", complaint)


logging.getLogger(OTLPSpanExporter.__module__).addFilter(_keep_complaint)


class Exporter:
    def __init__(self, settings: Settings) -> None:
        self._host, self._translator = settings.host, Translator()
        self._otlp = OTLPSpanExporter(
            endpoint=settings.url,
            headers={name: value.get_secret_value() for name, value in settings.headers.items()},
            timeout=None if variable("TIMEOUT") else TIMEOUT_SECONDS,
        )

    def send(self, turns: list[tuple[str, list[Json]]]) -> None:
        """Each turn comes with the id of its outermost ancestor, or its own."""
        spans = [
            span
            for root, lines in turns
            for trace in traces_of(lines, Payloads({}))
            for span in self._translator.spans_of(trace, root)
        ]
        for start in range(0, len(spans), BATCH):
            self._export(spans[start : start + BATCH])

    def probe(self) -> None:
        self._export([])

    def close(self) -> None:
        self._otlp.shutdown()  # type: ignore[no-untyped-call]

    def _export(self, spans: Sequence[ReadableSpan]) -> None:
        token = _complaints.set(complaints := list[str]())
        try:
            if self._otlp.export(spans) is not SpanExportResult.SUCCESS:
                why = _cause("".join(complaints[:1]))
                raise RavenError(tr("{host} did not take them: {why}", host=self._host, why=why))
        finally:
            _complaints.reset(token)

"""A turn as spans of the GenAI semantic conventions.

Only names, counts and times are passed on. An error's words stay here too: they may quote a chat.
"""

from hashlib import sha256

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from raven_kernel import Json, Usage
from raven_tracing import HookSpan, JoinedSpan, ModelSpan, ToolSpan, Trace

AGENT = "raven"
PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


class _Ids(RandomIdGenerator):
    """A turn's ids follow from Raven's, so a child can name a parent that is not exported yet."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        chosen, self.span = self.span, 0
        return chosen or super().generate_span_id()


class Translator:
    """It has a provider of its own, so a program that embeds Raven keeps its global one."""

    def __init__(self) -> None:
        self._ids, self._made = _Ids(), InMemorySpanExporter()
        resource = Resource.create({SERVICE_NAME: AGENT}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._made))
        self._sampler, self._tracer = provider.sampler, provider.get_tracer("raven_otel")
        self._began = 0

    def spans_of(self, trace: Trace, root: str) -> tuple[ReadableSpan, ...]:
        turn, end = trace.turn, trace.end
        assert end
        self._made.clear()
        self._began = round(turn.start.timestamp() * 1e6) * 1000
        self._ids.trace, self._ids.span = _number(root, 16), _number(trace.id, 8)
        shared = {"gen_ai.conversation.id": turn.session, "gen_ai.agent.name": AGENT}
        attributes = shared | _usage(end.usage)
        attributes |= {"raven.trace": trace.id, "raven.status": end.status}
        attributes |= {"raven.origin": turn.origin.value}
        agent = self._start("invoke_agent", AGENT, 0, self._parent(turn.parent), attributes)
        inside = set_span_in_context(agent, Context())
        for span in trace.spans:
            match span:
                case ModelSpan():
                    self._chat(span, inside, shared)
                case ToolSpan():
                    self._tool(span, inside, shared)
                case JoinedSpan():
                    agent.add_event("raven.joined", {"raven.step": span.step}, self._ns(span.at))
                case HookSpan():
                    facts: Json = {"raven.hook": span.hook, "raven.plugin": span.plugin}
                    facts |= {"raven.decided": span.decided, "raven.failed": bool(span.error)}
                    agent.add_event("raven.hook", facts | {"raven.ms": span.ms}, self._ns(span.at))
        self._end(agent, end.at, (end.error_kind or "_OTHER") if end.status == "failed" else "")
        return self._made.get_finished_spans()

    def _parent(self, name: str | None) -> Context:
        if not name:
            return Context()
        # The sampler is asked what it will say of the outermost turn.
        verdict = self._sampler.should_sample(Context(), self._ids.trace, "")
        kept = verdict.decision is Decision.RECORD_AND_SAMPLE
        parent = SpanContext(self._ids.trace, _number(name, 8), False, TraceFlags(int(kept)))
        return set_span_in_context(NonRecordingSpan(parent), Context())

    def _chat(self, span: ModelSpan, inside: Context, shared: Json) -> None:
        provider, _, model = (span.fallback or span.model).partition("/")
        attributes = shared | {
            "gen_ai.provider.name": PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "raven.purpose": span.purpose,
        }
        if span.output:
            attributes |= _usage(span.usage) | {"gen_ai.response.finish_reasons": [span.finish]}
        if span.first_word:
            seconds = max(span.first_word - span.at, 0) / 1000
            attributes["gen_ai.response.time_to_first_chunk"] = seconds
        made = self._start("chat", model, span.at, inside, attributes)
        for failure in span.failures:
            facts = {"error.type": failure.kind, "raven.model": failure.model}
            made.add_event("raven.attempt_failed", facts, self._ns(failure.at))
        error = span.failures[-1].kind if span.failures else "_OTHER"
        self._end(made, span.at + span.ms, "" if span.output else error)

    def _tool(self, span: ToolSpan, inside: Context, shared: Json) -> None:
        # A name that no tool has is the model's own text.
        name = span.name if span.tool or span.status == "cancelled" else "unknown"
        attributes = shared | {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        if approval := span.approval:
            attributes["raven.approval.ms"] = approval.ms
            attributes["raven.approval.granted"] = bool(approval.granted)
        made = self._start("execute_tool", name, span.at, inside, attributes)
        self._end(made, span.at + span.ms, "" if span.status == "ok" else span.status)

    def _start(self, operation: str, what: str, at: float, parent: Context, facts: Json) -> Span:
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        attributes = {"gen_ai.operation.name": operation, **facts}
        return self._tracer.start_span(
            f"{operation} {what}", parent, kind, attributes, start_time=self._ns(at)
        )

    def _end(self, span: Span, at: float, error: str) -> None:
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(self._ns(at))

    def _ns(self, at: float) -> int:
        return self._began + round(at * 1e6)


def _usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
    }


def _number(name: str, size: int) -> int:
    return int.from_bytes(sha256(name.encode()).digest()[:size])

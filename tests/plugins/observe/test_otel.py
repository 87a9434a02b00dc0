"""The `otel` plugin, against a receiver on the official protobufs."""

import asyncio
import gzip
import os
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from raven_kernel import APPROVER, REHEARSAL, ModelError, Turn, Usage, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import TRACER
from support.endpoint import says
from support.plugins import Person, hooks, toolbox


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.open, self.requests = 200, threading.Event(), []
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def resources(self):
        bodies = (ExportTraceServiceRequest.FromString(each.body) for each in self.requests)
        return [each for body in bodies for each in body.resource_spans]

    def spans(self, start=""):
        found = (s for each in self.resources for scope in each.scope_spans for s in scope.spans)
        return [span for span in found if span.name.startswith(start)]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.requests.append(self)
        self.server.open.wait()
        self.send_response(self.server.status if self.path == "/v1/traces" else 404)
        self.end_headers()
        self.wfile.write(ExportTraceServiceResponse().SerializeToString())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Receiver() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server
        server.open.set()
        server.shutdown()


class Counted(ScriptedModel):
    async def complete(self, request, emit):
        return replace(await super().complete(request, emit), usage=Usage(100, 10, 60, 5))


@tool(ask=True)
async def launch(text: str) -> str:
    """Launch."""
    return text


@tool(read_only=True)
async def delegate(turn: Turn) -> str:
    """Hand it on."""
    return (await turn.raven.run("Part.", parent=turn.request.id)).text


@pytest.fixture
def make(make_raven):
    def make(*steps, plugins=(), services=(), **settings):
        settings = {f"plugins.otel.{name}": value for name, value in settings.items()}
        settings = {"plugins.otel.flush_seconds": 20, "limits.iterations": 2000} | settings
        plugins = "otel", toolbox(launch, delegate), *plugins
        return make_raven(Counted(*steps), *plugins, settings=settings, services=services)

    return make


@pytest.fixture
def run(make):
    async def run(*steps, text="Go.", **options):
        async with make(*steps, **options) as raven:
            return await raven.run(text, session="s")

    return run


def facts(holder):
    return {e.key: getattr(e.value, e.value.WhichOneof("value")) for e in holder.attributes}


async def test_a_turn_follows_the_conventions(run, receiver, clock):
    began = clock.time.timestamp() * 1e9
    steps = ModelError("server", "oops"), call("launch", text="x"), say("Done.")
    reply = await run(*steps, services={APPROVER: Person(False)})
    first, launched, second, agent = spans = receiver.spans()
    assert [(each.name, each.kind) for each in spans] == [
        ("chat default", Span.SPAN_KIND_CLIENT),
        ("execute_tool launch", Span.SPAN_KIND_INTERNAL),
        ("chat default", Span.SPAN_KIND_CLIENT),
        ("invoke_agent raven", Span.SPAN_KIND_INTERNAL),
    ]
    assert {(e.trace_id, e.parent_span_id) for e in spans[:3]} == {(agent.trace_id, agent.span_id)}
    assert len({each.span_id for each in spans}) == 4 and not agent.parent_span_id
    assert began == agent.start_time_unix_nano <= first.start_time_unix_nano
    assert first.end_time_unix_nano < agent.end_time_unix_nano
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "default",
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 5,
    }
    assert {name: facts(second)[name] for name in expected} == expected
    assert [facts(each)["error.type"] for each in first.events] == ["server"]
    assert (facts(launched)["error.type"], facts(launched)["raven.approval.granted"]) == (
        "denied",
        False,
    )
    assert facts(agent)["raven.trace"] == reply.trace
    assert facts(receiver.resources[0].resource)["service.name"] == "raven"


async def test_failures_are_marked_and_no_text_leaves(run, receiver):
    def before_iteration():
        raise ValueError("hush")

    steps = [call("launch", text="hush"), call("hush")], ModelError("auth", "hush")
    services = {APPROVER: Person(True, "hush")}
    await run(*steps, text="hush", plugins=[hooks(before_iteration)], services=services)
    failed = [each for each in receiver.spans() if each.status.code == Status.STATUS_CODE_ERROR]
    assert [each.name for each in failed] == [
        "execute_tool unknown",
        "chat default",
        "invoke_agent raven",
    ]
    assert facts(failed[1])["error.type"] == "auth"
    assert not any(b"hush" in each.body for each in receiver.requests)


async def test_children_and_theirs_join_the_outermost_trace(run, receiver):
    await run(call("delegate"), call("delegate"), say("c"), say("b"), say("a"))
    grandchild, child, root = receiver.spans("invoke_agent")
    assert {each.trace_id for each in receiver.spans()} == {root.trace_id}
    assert (grandchild.parent_span_id, child.parent_span_id) == (child.span_id, root.span_id)


async def test_no_span_of_a_long_turn_is_dropped(run, receiver):
    await run([call("launch", text=str(n)) for n in range(600)], say("Done."))
    assert len(receiver.spans("execute_tool")) == 600


async def test_the_standard_variables_hold_and_settings_outrank_them(run, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.url}/wrong")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue,x-key=old")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "helpdesk")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "region=north")
    await run(say("a"), endpoint=receiver.url, headers={"x-key": "new"})
    [request], resource = receiver.requests, facts(receiver.resources[0].resource)
    sent = [request.headers[name] for name in ("x-team", "x-key", "Content-Encoding")]
    assert (request.path, sent) == ("/v1/traces", ["blue", "new", "gzip"])
    assert (resource["service.name"], resource["region"]) == ("helpdesk", "north")


@pytest.mark.parametrize(
    "variable",
    [
        "OTEL_SDK_DISABLED=true",
        "OTEL_TRACES_EXPORTER=none",
        "OTEL_TRACES_SAMPLER=parentbased_always_off",
        "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
    ],
)
async def test_a_variable_can_keep_all_back(run, receiver, monkeypatch, notices, variable):
    monkeypatch.setenv(*variable.split("="))
    assert (await run(call("delegate"), say("b"), say("a"))).text == "a"
    assert receiver.requests == []
    assert ("only http/protobuf" in notices()) == ("grpc" in variable)


async def test_a_rehearsal_sends_nothing(run, receiver):
    await run(say("a"), services={REHEARSAL: True})
    assert receiver.requests == []


async def test_a_stuck_collector_delays_no_reply_and_not_the_exit(
    make, receiver, notices, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    receiver.open.clear()
    async with make(say("a"), say("b"), flush_seconds=0.05) as raven:
        await raven.run("Go.")
        while not receiver.requests:
            await asyncio.sleep(0.01)
        assert (await raven.run("Go.")).text == "b"
    assert notices().count("did not take them within 0.05 s") == 1


async def test_a_refusal_is_told_once_for_each_outage(make, receiver, notices):
    async with make(*map(say, "abcd")) as raven:
        for count, status in enumerate([401, 401, 200, 401], 1):
            receiver.status = status
            await raven.run("Go.")
            while len(receiver.requests) < count:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
    assert notices().count("traces were not exported") == notices().count("Unauthorized") == 2


def test_a_one_shot_flushes_and_a_dead_collector_is_one_line(cli, endpoint, receiver, monkeypatch):
    endpoint.always = says("Done.")
    arguments = "run", "-p", "otel", "--set", "plugins.otel.flush_seconds=20", "Go."
    assert cli(*arguments).stderr == ""
    assert [each.name for each in receiver.spans()] == ["chat test", "invoke_agent raven"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://me:hush@{address}/?k=hush")
        result = cli(*arguments)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (0, "Done.\n")
    assert f"{address} did not take them" in line and "hush" not in line


async def test_the_doctor_reaches_out_only_to_probe(make, receiver):
    async with make(services={REHEARSAL: True}) as raven:

        async def status(probe):
            found = await raven.hooks.by_plugin("diagnose", list, raven=raven, probe=probe)
            [finding] = dict(found)["otel"]
            return finding.status

        assert (await status(False), receiver.requests) == ("ok", [])
        assert (await status(True), len(receiver.requests)) == ("ok", 1)
        receiver.status = 403
        assert await status(True) == "problem"


async def test_a_sink_gets_plain_data_without_secrets(make, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", secret := "hush-hush-hush-1")
    async with make(call("launch", text=secret), say("a")) as raven:
        raven.service(TRACER).sinks.append((seen := []).extend)
        await raven.run("Go.")
    assert "[secret:SOME_TOKEN]" in repr(seen) and secret not in repr(seen)

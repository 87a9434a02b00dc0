"""What holds for every provider and format, beyond the contract."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from plugins.providers.formats import CHAT, FORMATS, LITELLM, MESSAGES, RESPONSES
from raven_kernel import Image, Usage, hookimpl
from support.endpoint import Answer, refusal, whole

KEY = "sk-secret/0123456789"
NO_RETRIES = {"limits.retries": 0}
VARIABLES = {"anthropic/test": "ANTHROPIC", "openai/test": "OPENAI", LITELLM.model: "OPENAI"}


def look(path, id="call_1"):
    return id, "look", {"path": path}


async def test_streams_each_piece_as_it_comes_and_counts_cached_tokens(wire, ask, endpoint, events):
    endpoint.will(wire.answer("Grüße, 世界"))
    reply = await ask(wire)
    assert (reply.status, reply.text) == ("answered", "Grüße, 世界")
    assert [event.text for event in events if event.type == "text_delta"] == ["Grüß", "e, 世界"]
    assert reply.usage == Usage(100, 7, cache_read_tokens=60, cache_write_tokens=30)
    assert [request.path for request in endpoint.requests] == [wire.path]


async def test_runs_several_calls_and_sends_each_its_result(wire, ask, endpoint):
    endpoint.will(wire.answer("\n", [look(f"{n}.md", f"id_{n}") for n in "abc"]), wire.answer("ok"))
    assert (await ask(wire)).text == "ok"
    assert wire.exchanges(endpoint.requests[1]) == [
        (f"id_{n}", {"path": f"{n}.md"}, f"seen {n}.md") for n in "abc"
    ]


async def test_ids_are_made_unique_and_short_and_valid_ones_stay(wire, ask, endpoint):
    calls = [look("a.md"), look("b.md"), look("c.md", "x" * 83)]
    endpoint.will(wire.answer(calls=calls), wire.answer("ok"))
    await ask(wire)
    ids, _, results = zip(*wire.exchanges(endpoint.requests[1]), strict=True)
    assert results == ("seen a.md", "seen b.md", "seen c.md")
    assert ids[0] == "call_1"
    assert len(set(ids)) == 3
    assert max(map(len, ids)) <= 64


@pytest.mark.parametrize("ending", ["length", "stop"])
async def test_a_cut_off_call_never_runs(wire, ask, endpoint, workspace, ending):
    (workspace / "a.txt").write_text("before")
    call = "call_1", "write_file", '{"path":"a.txt","content":"hel'
    endpoint.will(wire.answer(calls=[call], ending=ending), wire.answer("sorry"))
    await ask(wire, mode="full")
    [(_, arguments, result)] = wire.exchanges(endpoint.requests[1])
    assert (workspace / "a.txt").read_text() == "before"
    assert arguments == {}
    assert "incomplete" in result


async def test_only_the_last_call_is_distrusted_at_the_output_limit(wire, ask, endpoint, looked):
    calls = [look("a.md"), look("b.md", "call_2")]
    endpoint.will(wire.answer(calls=calls, ending="length"), wire.answer("ok"))
    await ask(wire)
    assert looked == ["a.md"]


@pytest.mark.parametrize("other", FORMATS.values(), ids=FORMATS)
async def test_a_signature_goes_back_only_to_its_writer(
    wire, other, ask, endpoint, second_endpoint
):
    endpoint.will(wire.signed("sig-A+/="), wire.answer("one"), wire.answer("three"))
    second_endpoint.will(other.answer("two"))
    assert (await ask(wire)).text == "one"
    assert (await ask(other, base_url=second_endpoint.url)).text == "two"
    assert (await ask(wire)).text == "three"
    assert [request.raw.count(b'"sig-A+/="') for request in endpoint.requests] == [0, 1, 1]
    [foreign] = second_endpoint.requests
    assert b"sig-A" not in foreign.raw
    assert other.exchanges(foreign) == [("call_1", {"path": "a.md"}, "seen a.md")]


async def test_another_models_odd_ids_and_names_are_made_valid(
    wire, ask, endpoint, second_endpoint
):
    second_endpoint.will(CHAT.answer(calls=[("functions.look:0", "no such.tool", {})]))
    second_endpoint.will(CHAT.answer("ok"))
    await ask(model="openai/other", base_url=second_endpoint.url)
    endpoint.will(wire.answer("fine"))
    await ask(wire)
    [(call_id, _, _)] = wire.exchanges(endpoint.requests[0])
    assert re.fullmatch(r"[\w-]{1,40}", call_id)
    assert b'"no_such_tool"' in endpoint.requests[0].raw


async def test_a_history_with_calls_is_valid_when_no_tool_is_offered(wire, ask, endpoint):
    class NoTools:
        name = "no_tools"

        @hookimpl
        async def before_model_call(self, request):
            return replace(request, tools=())

    endpoint.will(wire.answer(calls=[look("a.md")]), wire.answer("ok"))
    assert (await ask(wire, plugins=[NoTools()])).text == "ok"
    assert "tools" not in endpoint.requests[0].body
    assert len(wire.exchanges(endpoint.requests[1])) == 1


@pytest.mark.parametrize("wire", [CHAT, MESSAGES, RESPONSES])
async def test_half_a_surrogate_pair_in_a_signature_does_not_spoil_the_session(wire, ask, endpoint):
    endpoint.will(wire.signed("sig\ud83d"), wire.answer("ok"))
    assert (await ask(wire)).text == "ok"


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (MESSAGES, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        (RESPONSES, "The encrypted content for item rs_1 could not be verified."),
    ],
)
async def test_a_stale_signature_is_left_out_and_the_session_goes_on(wire, message, ask, endpoint):
    endpoint.will(wire.signed("sig-A"))
    endpoint.always = lambda sent: (
        refusal(400, message) if b"sig-A" in sent.raw else wire.answer("ok")
    )
    assert (await ask(wire)).text == "ok"
    assert len(wire.exchanges(endpoint.requests[-1])) == 1


@pytest.mark.parametrize(
    ("wire", "shape"),
    [
        (CHAT, '{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}}'),
        (LITELLM, '{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}}'),
        (RESPONSES, '{"type":"input_image","image_url":"data:image/png;base64,%s",'),
        (MESSAGES, '"image","source":{"type":"base64","media_type":"image/png","data":"%s"}}'),
    ],
)
async def test_sends_the_images_of_users_and_of_tools(wire, shape, ask, endpoint):
    calls = [look("a.png"), look("b.md", "call_2")]
    endpoint.will(wire.answer(calls=calls), wire.answer("a cat"))
    assert (await ask(wire, text="", images=(Image("image/png", "VVNFUg=="),))).text == "a cat"
    sent = json.dumps(endpoint.requests[1].body, separators=(",", ":"))
    assert 0 < sent.index(shape % "VVNFUg==") < sent.index(shape % "VE9PTA==")
    assert len(wire.exchanges(endpoint.requests[1])) == 2


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "unknown revision", "bad_request"),
        (400, "API key not valid. Please pass a valid API key.", "auth"),
        (400, "Your credit balance is too low", "billing"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
        (400, "this model does not support image input", "image"),
        (401, "who are you", "auth"),
        (402, "pay", "billing"),
        (403, "not for you", "auth"),
        (404, "no such model", "not_found"),
        (429, "slow down", "rate_limit"),
        (429, "insufficient_quota", "billing"),
        (500, "oops", "server"),
        (529, "Overloaded", "server"),
    ],
)
async def test_a_refusal_has_its_kind_and_costs_one_request(
    wire, ask, endpoint, status, message, kind
):
    endpoint.always = refusal(status, message)
    reply = await ask(wire, **NO_RETRIES)
    assert reply.error_kind == kind
    assert f"HTTP {status}: {message})" in reply.error
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("wire", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("overloaded_error", "server"),
        ("rate_limit_error", "rate_limit"),
        ("invalid_prompt", "bad_request"),
        ("context_length_exceeded", "overflow"),
    ],
)
async def test_an_error_inside_a_stream_has_its_kind(wire, ask, endpoint, code, kind):
    endpoint.always = wire.breaks(code, "it went wrong")
    reply = await ask(wire)
    assert (reply.error_kind, reply.text) == (kind, "")
    assert "(it went wrong)" in reply.error


async def test_a_gateways_error_page_is_a_server_error_without_its_markup(wire, ask, endpoint):
    page = b'<html><title>Bad gateway</title><link type="image/x-icon">context window</html>'
    endpoint.always = Answer(page, 502, {"Content-Type": "text/html"})
    reply = await ask(wire)
    assert reply.error_kind == "server"
    assert "(HTTP 502: Bad gateway)" in reply.error


async def test_a_connection_that_drops_is_a_network_error(wire, ask, endpoint):
    endpoint.always = lambda request: 1 / 0
    assert (await ask(wire, **NO_RETRIES)).error_kind == "network"


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
async def test_waits_as_long_as_the_endpoint_asks(wire, ask, endpoint, clock, form):
    def busy(request):
        headers = {
            "seconds": {"Retry_After": 40},
            "milliseconds": {"Retry_After_Ms": 40_000, "Retry_After": 1},
            "date": {"Retry_After": formatdate(time.time() + 40, usegmt=True)},
        }
        return refusal(429, **headers[form])

    endpoint.will(busy, wire.answer("ok"))
    assert (await ask(wire)).text == "ok"
    assert clock.slept == [pytest.approx(40, abs=10 if form == "date" else 0)]


async def test_a_vendors_key_variable_never_goes_to_a_base_url(wire, ask, endpoint, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    endpoint.will(wire.answer("ok"))
    assert (await ask(wire)).text == "ok"
    assert KEY not in str(endpoint.requests)


@pytest.mark.parametrize("source", ["setting", "variable"])
@pytest.mark.parametrize("where", ["status", "stream", "garbage"])
async def test_an_error_never_quotes_the_key(
    wire, ask, endpoint, monkeypatch, events, source, where
):
    if source == "setting":
        monkeypatch.setenv("RAVEN_API_KEY", KEY)
    else:
        monkeypatch.delenv("RAVEN_BASE_URL")
        monkeypatch.setenv(f"{VARIABLES[wire.model]}_BASE_URL", endpoint.url)
        monkeypatch.setenv(f"{VARIABLES[wire.model]}_API_KEY", KEY)
    escaped = refusal(401, f"bad key {KEY}")
    endpoint.always = {
        "status": replace(escaped, body=escaped.body.replace(b"/", rb"\/")),
        "stream": wire.breaks("server_error", f"bad key {KEY}"),
        "garbage": Answer(f"{'.' * 70}{KEY}".encode()),
    }[where]
    reply = await ask(wire)
    assert KEY in str(endpoint.requests[0].headers)
    assert reply.status == "failed"
    assert "sk-secret" not in f"{reply}{events}"


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
async def test_a_missing_key_is_named_before_anything_is_sent(ask, vendor):
    reply = await ask(model=f"{vendor}/test")
    assert reply.error_kind == "auth"
    assert f"{vendor.upper()}_API_KEY is not set" in reply.error


@pytest.mark.parametrize(
    ("wire", "vendor", "address", "name"),
    [
        (CHAT, "OPENAI", "OPENAI_BASE_URL", "gpt-6.2-sol"),
        (MESSAGES, "ANTHROPIC", "ANTHROPIC_BASE_URL", "claude-sonnet-5-5"),
        (CHAT, "DEEPSEEK", "DEEPSEEK_API_BASE", "deepseek-flash"),
    ],
)
def test_a_vendors_key_is_enough(wire, vendor, address, name, cli, second_endpoint, monkeypatch):
    monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    monkeypatch.setenv(address, second_endpoint.url)
    second_endpoint.will(wire.answer("hi"))
    done = cli("run", "hello")
    assert (done.returncode, done.stdout, done.stderr) == (0, "hi\n", "")
    [request] = second_endpoint.requests
    assert (request.body["model"], request.headers["authorization"]) == (name, f"Bearer {KEY}")


@pytest.mark.parametrize("local", [False, True])
async def test_takes_its_proxy_from_the_environment_but_not_for_this_machine(
    wire, ask, endpoint, second_endpoint, monkeypatch, local
):
    monkeypatch.setenv("HTTP_PROXY", second_endpoint.root)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")
    second_endpoint.will(wire.answer("by proxy"))
    endpoint.will(wire.answer("direct"))
    reply = await ask(wire, base_url=endpoint.url if local else "http://model.test/v1")
    assert reply.text == ("direct" if local else "by proxy")
    proxied = [request.path for request in second_endpoint.requests]
    assert proxied == ([] if local else [f"http://model.test{wire.path}"])


@pytest.mark.parametrize("wire", [CHAT, MESSAGES, RESPONSES])
async def test_takes_an_address_that_was_pasted_whole(wire, ask, endpoint):
    endpoint.will(wire.answer("ok"))
    await ask(wire, base_url=f"{endpoint.root}{wire.path}/?api-version=1")
    assert endpoint.requests[0].path == f"{wire.path}?api-version=1"


async def test_an_address_variable_without_a_scheme_is_named(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "my-server/v1")
    reply = await ask()
    assert reply.error_kind == "config"
    assert "OPENAI_BASE_URL must be an address" in reply.error


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        (CHAT, {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}),
        (MESSAGES, {"type": "message", "content": [{"type": "text", "text": "ok"}]}),
        (
            RESPONSES,
            {"object": "response", "status": "completed", "output": [RESPONSES.text("ok")]},
        ),
    ],
)
async def test_reads_an_answer_that_is_not_streamed(wire, body, ask, endpoint, events):
    endpoint.will(whole(body))
    assert (await ask(wire)).text == "ok"
    assert [event.text for event in events if event.type == "text_delta"] == ["ok"]


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        (CHAT, {"choices": [7]}),
        (CHAT, {"usage": {"prompt_tokens": "many"}}),
        (MESSAGES, {"type": "content_block_delta", "index": 3, "delta": {}}),
        (RESPONSES, {"type": "response.completed", "response": {"output": [7]}}),
    ],
)
async def test_an_answer_of_the_wrong_shape_is_the_servers_fault(wire, body, ask, endpoint):
    endpoint.always = whole(body)
    assert (await ask(wire)).error_kind == "server"


def test_the_entry_modules_import_no_client_library():
    code = "import sys, raven_anthropic, raven_litellm, raven_openai; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx2", "litellm", "openai", "aiohttp"} & set(loaded)

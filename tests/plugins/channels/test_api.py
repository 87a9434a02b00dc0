"""The OpenAI-compatible endpoint, through the official client."""

import asyncio
import base64
import io
import socket
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from raven_gateway import Gateway
from raven_kernel import (
    CLOCK,
    Decision,
    File,
    Message,
    ModelError,
    ModelResponse,
    Provider,
    Raven,
    TextDelta,
    ToolResult,
    Usage,
    tool,
)
from raven_kernel.testing import ScriptedModel, call
from support.checks import until
from support.plugins import plugin, toolbox

TOKEN = "a-token-that-is-long-enough"
LONG = "word " * 60


class Speaker(Provider):
    """A step is a list: pieces of text, an event to wait for, an error, a call, a finish."""

    name = "speaker"

    def __init__(self, *steps, usage=None):
        self.steps, self.usage = list(steps), usage or Usage(10, 3, 4)

    async def complete(self, request, emit):
        text, calls, finish = "", (), {}
        for each in self.steps.pop(0):
            if isinstance(each, str):
                text += each
                await emit(TextDelta(each))
                await asyncio.sleep(0)
            elif isinstance(each, asyncio.Event):
                await each.wait()
            elif isinstance(each, Exception):
                raise each
            elif isinstance(each, dict):
                finish = each
            else:
                calls = each.calls
        message = Message("assistant", text, calls=calls)
        return ModelResponse(message, usage=self.usage, **finish)


class Tools:
    def __init__(self):
        self.runs, self.cancelled = 0, False

        @tool
        async def pay() -> str:
            """Pay once."""
            self.runs += 1
            return "paid"

        @tool
        async def hang() -> str:
            """Never end."""
            self.runs += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled = True

        @tool(ask=True)
        async def risky() -> str:
            """Need an approval."""
            self.runs += 1
            return "ran"

        @tool
        async def draw() -> ToolResult:
            """Give a file, and a long result."""
            Path("plot.txt").write_text("a plot")
            return ToolResult("line\n" * 50_000, files=(File(Path("plot.txt")),))

        self.plugin = toolbox(pay, hang, risky, draw)


@pytest.fixture
def tools():
    return Tools()


@pytest.fixture
async def start(tools, clock, workspace):
    async def start(model, *plugins, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings |= {"token": TOKEN, "port": port}
        gateway = Gateway(
            model=model,
            plugins=["api", tools.plugin, *plugins],
            only=["gateway", "api", "sessions", "tracing", "broker"],
            workspace=workspace,
            services={CLOCK: clock},
            settings={f"plugins.api.{key}": value for key, value in settings.items()},
        )
        await stack.enter_async_context(gateway)
        assert not (await gateway.status())["failed_plugins"]
        url = f"http://127.0.0.1:{port}/v1"
        client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key=TOKEN))
        return Api(gateway, client, url)

    async with AsyncExitStack() as stack:
        start.stop = stack.aclose
        yield start


class Api:
    def __init__(self, gateway, client, url):
        self.gateway, self.client, self.url = gateway, client, url

    async def ask(self, messages="hi", **options):
        if isinstance(messages, str):
            messages = [user(messages)]
        return await self.client.chat.completions.create(model="any", messages=messages, **options)

    async def text(self, messages="hi", stream=False, **options):
        answer = await self.ask(messages, stream=stream, **options)
        if not stream:
            return answer.choices[0].message.content
        return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])

    async def raw(self, data, path="/chat/completions", token=TOKEN, headers=()):
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        async with aiohttp.request("POST", self.url + path, data=data, headers=headers) as response:
            return response.status, await response.json()


def user(content):
    return {"role": "user", "content": content}


def picture(url):
    return {"type": "image_url", "image_url": {"url": url}}


def said(request):
    return [message.text for message in request.messages]


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


async def test_an_answer_has_the_usage_of_its_whole_turn(start):
    api = await start(Speaker([call("pay")], ["Paid."]))
    raw = await api.client.chat.completions.with_raw_response.create(
        model="any", messages=[user("pay")], temperature=0.2, n=1, stop=None
    )
    answer = openai.types.chat.ChatCompletion.model_validate(raw.parse().to_dict())
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Paid.", "stop")
    assert (answer.usage.total_tokens, answer.usage.prompt_tokens_details.cached_tokens) == (26, 8)
    assert answer.raven["tool_calls"] == [{"name": "pay", "status": "ok"}]
    assert raw.headers["x-raven-ignored"] == "temperature"


async def test_models_and_the_token(start):
    api = await start(ScriptedModel())
    assert [model.id async for model in api.client.models.list()] == ["raven"]
    assert (await api.client.models.retrieve("raven")).owned_by == "raven"
    with pytest.raises(openai.NotFoundError):
        await api.client.models.retrieve("other/model")
    with pytest.raises(openai.AuthenticationError):
        await api.client.with_options(api_key=TOKEN[:-1]).models.list()
    assert (await api.raw(b"{}", token=None))[0] == 401
    assert (await api.raw(b"{}", "/embeddings"))[1]["error"]["code"] == "unknown_url"


@pytest.mark.parametrize("table", ["", 'token = "tiny-one"'])
async def test_it_does_not_start_without_a_good_token(write, table):
    write("config.toml", f"[plugins.api]\n{table}")
    with pytest.raises(Exception, match="token") as raised:
        async with Raven(model=ScriptedModel()) as raven:
            raise AssertionError(raven.plugins["api"].error)
    assert "tiny-one" not in str(raised.value)


async def test_a_user_names_a_conversation_in_which_commands_work(start):
    api = await start(model := ScriptedModel("a", "b", "c", "d"))
    await api.text("one", user="ana")
    await api.gateway.reload()
    system = {"role": "system", "content": "Be terse."}
    await api.text([system, user("not new"), user("two")], user="ana")
    await api.text("other", user="bo")
    assert await api.text("/new", user="ana", stream=True) == "This is a new conversation."
    await api.text("three", user="ana")
    expected = [["one"], ["one", "a", "two"], ["other"], ["three"]]
    assert list(map(said, model.requests)) == expected
    assert ["Be terse." in each.system for each in model.requests] == [False, True, False, False]


async def test_without_a_user_the_request_is_the_history_and_nothing_stays(start, home, workspace):
    api = await start(model := ScriptedModel(call("draw"), "Drawn."))
    before = set(home.rglob("*"))
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be terse."}]},
        user("one"),
        {"role": "assistant", "content": "a"},
        {"role": "assistant", "content": None},
        user([{"type": "text", "text": "two"}, {"type": "text", "text": "lines"}]),
    ]
    answer = await api.ask(messages)
    assert said(model.requests[0]) == ["one", "a", "two\nlines"]
    assert "Be terse." in model.requests[0].system
    assert answer.raven["files"] == [str(workspace / "plot.txt")]
    assert answer.choices[0].message.content == f"Drawn.\n\nFile: {workspace / 'plot.txt'}"
    assert set(home.rglob("*")) - before <= {home / "output"}


async def test_a_history_beyond_the_window_loses_its_oldest_turns(start, write):
    write("config.toml", "context_window = 4000")
    api = await start(model := ScriptedModel("Fine."))
    turns = [(user(f"{n} {LONG}"), {"role": "assistant", "content": f"a{n}"}) for n in range(200)]
    assert await api.text([*(each for turn in turns for each in turn), user("now")]) == "Fine."
    kept = said(model.requests[0])
    assert kept[-3:] == [f"199 {LONG}", "a199", "now"]
    assert "a100" not in kept


async def test_an_image_comes_as_a_data_url(start):
    api = await start(model := ScriptedModel("A dot."))
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    assert await api.text([user([picture(f"data:image/jpeg;base64,{data}")])]) == "A dot."
    (image,) = model.requests[0].messages[0].images
    assert (image.media_type, image.data) == ("image/png", data)


async def test_what_cannot_be_done_is_refused_by_name(start):
    api = await start(ScriptedModel())
    function = {"type": "function", "function": {"name": "f"}}
    for param, options in [
        ("tool_choice", {"tools": [function], "tool_choice": "required"}),
        ("n", {"n": 2}),
        ("stop", {"stop": ["\n"]}),
        ("response_format", {"response_format": {"type": "json_object"}}),
        ("user", {"user": "a\nb"}),
        ("user", {"messages": "/new"}),
        ("messages", {"messages": []}),
        ("messages", {"messages": " "}),
        ("messages", {"messages": [user("a"), {"role": "assistant", "content": "b"}]}),
        ("messages.0.role", {"messages": [{"role": "king", "content": "b"}]}),
        ("messages.0.content", {"messages": [user(5)]}),
        ("messages.0", {"messages": [{"role": "tool", "content": "b"}, user("a")]}),
        ("messages.0", {"messages": [user([{"type": "input_audio"}])]}),
        ("messages.0", {"messages": [user([picture(f"{api.url}/models")])]}),
        ("messages.0", {"messages": [user([picture("data:image/png;base64,AAAA")])]}),
        ("messages.0", {"messages": [user([picture("data:nothing")])]}),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            await api.ask(**options)
        assert raised.value.param == param


async def test_tools_that_a_front_end_only_offers_are_left_aside(start):
    api = await start(model := ScriptedModel("Hello."))
    offer = [{"type": "function", "function": {"name": "search_notes"}}]
    raw = await api.client.chat.completions.with_raw_response.create(
        model="raven", messages=[user("hi")], tools=offer, tool_choice="auto"
    )
    assert raw.parse().choices[0].message.content == "Hello."
    assert raw.headers["x-raven-ignored"] == "tools"
    assert "search_notes" not in [each.name for each in model.requests[0].tools]


async def test_bodies_that_are_broken_or_too_large(start):
    api = await start(ScriptedModel("Fine."))
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 100_000):
        status, answer = await api.raw(body)
        assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert (await api.raw(io.BytesIO(b" " * 32_000_001)))[0] == 413
    half_an_emoji = b'\xef\xbb\xbf{"messages": [{"role": "user", "content": "a \\ud83d"}]}'
    assert (await api.raw(half_an_emoji))[0] == 200


@both_ways
async def test_a_failure_shows_its_kind_alone_and_is_not_tried_again(start, tools, stream):
    api = await start(
        ScriptedModel(call("pay"), ModelError("auth", "sk-123 is wrong"), call("pay"))
    )
    with pytest.raises(openai.InternalServerError) as raised:
        await api.text(stream=stream)
    assert (raised.value.status_code, raised.value.code, tools.runs) == (502, "auth", 1)
    assert "sk-123" not in raised.value.response.text


async def test_an_answer_that_was_cut_off_says_so(start):
    api = await start(Speaker(["Half", {"finish": "length"}]))
    (choice,) = (await api.ask()).choices
    assert (choice.message.content, choice.finish_reason) == ("Half", "length")


async def test_an_approval_is_denied_at_once_and_shown(start, tools):
    api = await start(ScriptedModel(call("risky"), "I may not."))
    facts = (await api.ask(user="ana")).raven
    assert (facts["status"], facts["tool_calls"][0]["status"]) == ("needs_approval", "denied")
    assert tools.runs == 0


async def test_a_stream_arrives_while_the_model_speaks_and_ends_with_usage(start):
    api = await start(Speaker([LONG, go := asyncio.Event(), "end"]))
    chunks = []
    async for chunk in await api.ask(stream=True, stream_options={"include_usage": True}):
        chunks.append(openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict()))
        if chunk.choices and chunk.choices[0].delta.content:
            go.set()
    *parts, last, usage = chunks
    assert [each.choices[0].delta.content for each in parts] == ["", LONG.strip(), " end"]
    assert (last.choices[0].finish_reason, last.raven["status"]) == ("stop", "answered")
    assert (usage.choices, usage.usage.total_tokens) == ([], 13)


BREAK = ModelError("network", "gone")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([["Let me pay.", call("pay")], ["Paid."]], "Paid."),
        ([["Wro", BREAK], ["Right."]], "Right."),
        ([[LONG, BREAK], [LONG, "end"]], LONG + "end"),
        ([[LONG, call("pay")], ["Paid."]], f"{LONG.strip()}\n\nPaid."),
    ],
    ids=["remark", "retry", "late retry", "long remark"],
)
async def test_a_stream_holds_only_what_stands(start, steps, expected):
    assert await (await start(Speaker(*steps))).text(stream=True) == expected


async def test_a_stream_whose_text_became_void_ends_in_an_error(start):
    api = await start(Speaker([LONG, BREAK], ["Something else."]))
    with pytest.raises(openai.APIError, match="void") as raised:
        await api.text(stream=True)
    assert raised.value.body["raven"]["text"] == "Something else."


async def after_send(text):
    return "Changed."


async def after_iteration():
    return Decision(answer="Changed.")


@pytest.mark.parametrize("hook", [after_send, after_iteration])
async def test_nothing_is_streamed_that_a_hook_may_change(start, hook):
    api = await start(Speaker([LONG, LONG]), plugin("editor", hook), stream_after=0)
    assert await api.text(stream=True) == "Changed."


@given(st.lists(st.text(" \na", max_size=4)), st.integers(0, 6), st.booleans())
def test_the_pieces_of_a_stream_add_up_to_the_answer(pieces, hold, trimmed):
    from raven_api.streaming import Preview

    turn = SimpleNamespace(raven=SimpleNamespace(hooks=SimpleNamespace(chain=lambda name: [])))
    preview, answer = Preview(hold), "".join(pieces)
    for piece in pieces:
        preview.see(TextDelta(piece), turn)
    sent = preview.take() + preview.rest_of(answer.strip() if trimmed else answer)
    assert sent.strip() == answer.strip()


async def test_a_long_turn_keeps_its_stream_alive_and_can_still_fail(start):
    steps = [go := asyncio.Event(), ModelError("billing", "card 4242")]
    api = await start(Speaker(steps), keep_alive_seconds=0.01)
    create, lines = api.client.chat.completions.with_streaming_response.create, []
    async with create(model="any", messages=[user("hi")], stream=True) as response:
        async for line in response.iter_lines():
            lines += [line] if line else []
            if line == ": keep-alive":
                go.set()
    assert '"code": "billing"' in lines[-1]
    assert "4242" not in lines[-1]


async def leave_in_a_tool(api, tools, **options):
    asking = asyncio.create_task(api.text(**options))
    await until(lambda: tools.runs)
    asking.cancel()
    await until(lambda: tools.cancelled)


SECOND_TRY = {"x-stainless-retry-count": "1"}


@both_ways
async def test_leaving_cancels_and_a_second_try_repeats_no_tool(start, tools, stream):
    api = await start(ScriptedModel(call("hang"), call("hang")))
    await leave_in_a_tool(api, tools, stream=stream)
    with pytest.raises(openai.ConflictError, match="earlier try"):
        await api.text(stream=stream, extra_headers=SECOND_TRY)
    assert tools.runs == 1


@pytest.mark.parametrize("restart", [False, True])
async def test_in_a_conversation_a_second_try_goes_on(start, tools, restart):
    api = await start(model := ScriptedModel(call("hang"), "Went on."))
    await leave_in_a_tool(api, tools, user="ana")
    if restart:
        await start.stop()
        api = await start(model)
    assert await api.text(user="ana", extra_headers=SECOND_TRY) == "Went on."
    assert [each.role for each in model.requests[1].messages] == ["user", "assistant", "tool"]


async def test_the_clients_own_retry_after_a_timeout_pays_once(start, tools):
    api = await start(Speaker([call("pay")], [asyncio.Event()], ["Paid."]))
    assert await api.text(user="ana", timeout=1) == "Paid."
    assert tools.runs == 1


async def test_the_same_words_again_are_a_new_request(start):
    api = await start(ScriptedModel("a", "b"))
    assert await api.text("yes", user="ana") == "a"
    assert await api.text("yes", user="ana", extra_headers=SECOND_TRY) == "b"


@pytest.mark.parametrize("who", [{}, {"user": "ana"}])
async def test_an_idempotency_key_gives_one_turn(start, tools, who):
    api = await start(model := ScriptedModel(call("pay"), "Paid.", "Another."))
    options = {"extra_headers": {"Idempotency-Key": "k1"}, **who}
    assert await asyncio.gather(*(api.text(**options) for _ in range(3))) == ["Paid."] * 3
    if who:
        await start.stop()
        api = await start(model)
    assert (await api.text(**options), tools.runs) == ("Paid.", 1)
    assert await api.text(extra_headers={"Idempotency-Key": "k2"}, **who) == "Another."


async def test_past_the_limit_of_open_requests_only_commands_get_in(start, tools, monkeypatch):
    monkeypatch.setattr("raven_api.attempts.MOST_OPEN", 1)
    api = await start(ScriptedModel(call("hang"), "Room again."))
    asking = asyncio.create_task(api.text(user="ana"))
    await until(lambda: tools.runs)
    status, answer = await api.raw(b'{"messages": [{"role": "user", "content": "hi"}]}')
    assert (status, answer["error"]["code"]) == (429, "busy")
    assert await api.text("/stop", user="ana") == "Stopped."
    await asyncio.gather(asking, return_exceptions=True)
    assert await api.text() == "Room again."


async def test_a_damaged_compressed_body_leaves_nothing_in_the_log(start, caplog):
    api = await start(ScriptedModel())
    assert (await api.raw(b"no gzip", headers={"Content-Encoding": "gzip"}))[0] == 400
    await start.stop()
    assert not [each for each in caplog.records if each.exc_info]


async def test_without_a_user_a_turn_still_counts_towards_the_caps(start, write):
    write("config.toml", "[plugins.token_wise]\nmax_tokens_per_day = 50_000")
    api = await start(Speaker(["Dear."], usage=Usage(50_000, 1)), "token_wise")
    assert await api.text() == "Dear."
    with pytest.raises(openai.RateLimitError) as raised:
        await api.text()
    assert raised.value.code == "cap"


async def test_stop_ends_another_requests_turn(start, tools):
    api = await start(ScriptedModel(call("hang")))
    asking = asyncio.create_task(api.text(user="ana"))
    await until(lambda: tools.runs)
    assert await api.text("/stop", user="ana") == "Stopped."
    with pytest.raises(openai.ConflictError, match="stopped"):
        await asking

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.providers.formats import MESSAGES
from raven_anthropic.request import messages_body
from raven_kernel import Caching, Image, Message, Model, ModelRequest, ToolCall
from raven_wire import chat_body, encode_history
from support.endpoint import chunk, events, part, refusal

pytestmark = pytest.mark.filterwarnings("ignore:.*ReadOnly. qualifier")
MODEL = Model(model="anthropic/claude-sonnet-4-6")
ON = {"plugins.token_wise.ttl": "5m"}
MARK = {"type": "ephemeral"}


def marked(body, name="cache_control"):
    """Each object that holds a mark, in the order of the body."""
    if isinstance(body, dict):
        return [body] if name in body else marked(list(body.values()), name)
    return [one for each in body for one in marked(each, name)] if isinstance(body, list) else []


@pytest.fixture
def rendered(make_raven):
    async def rendered(model, **settings):
        caching = Caching(key="k1", tools=True, system=True, after=(0,))
        async with make_raven(None, settings={"model": model, **settings}) as raven:
            primary, messages = raven.models.primary(), (Message("user", "hi"),)
            request = ModelRequest(model=primary, messages=messages, system="Be.", caching=caching)
            return raven.models.provider(primary).render(request)

    return rendered


@pytest.mark.parametrize(
    ("model", "settings", "marks", "key"),
    [
        ("anthropic/claude-sonnet-4-6", {}, 2, None),
        ("openai/gpt-5", {}, 0, "k1"),
        ("openai/gpt-5", {"plugins.openai.api": "chat"}, 0, "k1"),
        ("openai/gpt-5", {"base_url": "http://127.0.0.1:1/v1"}, 0, None),
        ("openai/claude-x", {"base_url": "http://127.0.0.1:1/v1"}, 0, None),
        ("openai/anthropic/claude-x", {"base_url": "https://openrouter.ai/api/v1"}, 2, None),
        ("openai/google/gemini-3", {"base_url": "https://openrouter.ai/api/v1"}, 0, None),
        ("vertex_ai/claude-sonnet-4-6", {}, 2, None),
        ("vertex_ai/gemini-3-pro", {}, 0, None),
        ("gemini/gemini-3-pro", {}, 0, None),
        ("groq/llama", {}, 0, None),
        ("litellm/openai/gpt-5", {}, 0, "k1"),
        ("litellm/openai/gpt-5", {"base_url": "http://127.0.0.1:1/v1"}, 0, None),
    ],
)
async def test_each_endpoint_is_offered_only_what_it_takes(rendered, model, settings, marks, key):
    body = await rendered(model, **settings)
    assert (len(marked(body)), body.get("prompt_cache_key")) == (marks, key)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-6", "litellm/anthropic/claude-x"])
async def test_four_marks_reach_the_messages_api(ask, endpoint, model):
    endpoint.will(
        MESSAGES.stream(
            MESSAGES.thinking("plan", "sig"), MESSAGES.call("c1", "look", '{"path":"a"}')
        ),
        MESSAGES.answer("done"),
    )
    reply = await ask(model=model, base_url=endpoint.root, **{"plugins.token_wise.ttl": "1h"})
    assert reply.text == "done"
    body = endpoint.requests[1].body
    places = [body["tools"][-1], body["system"][-1]]
    places += [body["messages"][index]["content"][-1] for index in (0, 2)]
    assert [each["cache_control"] for each in places] == [{**MARK, "ttl": "1h"}] * 4
    assert len(marked(body)) == 4


@pytest.mark.parametrize(
    ("model", "dialect", "on_the_message"),
    [
        ("openrouter/anthropic/claude-sonnet-4.6", "auto", False),
        ("openai/any", "openrouter", False),
        ("openai/any", "litellm", True),
    ],
)
async def test_a_gateway_gets_a_results_mark_where_it_reads_it(
    ask, endpoint, model, dialect, on_the_message
):
    envelope = {"id": "gen-1", "created": 1, "model": "any"}
    calling = chunk("tool_calls", tool_calls=[part("look", {"path": "a"})])
    endpoint.will(*(events(envelope | each) for each in (calling, chunk("stop", content="done"))))
    reply = await ask(
        model=model, api_key="a-key", **ON, **{"plugins.openai.cache_control": dialect}
    )
    assert reply.text == "done", reply.error
    body = endpoint.requests[1].body
    result = body["messages"][-1]
    assert (result if on_the_message else result["content"][0])["cache_control"] == MARK
    assert len(marked(body)) == 4


async def test_bedrock_gets_cache_points(ask, endpoint):
    endpoint.will(MESSAGES.answer(calls=[("c1", "look", '{"path":"a"}')]), MESSAGES.answer("one"))
    await ask(MESSAGES, base_url=endpoint.root)
    model = "bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    await ask(model=model, base_url=endpoint.root, api_key="a-bearer-token", **ON)
    assert len(marked(endpoint.requests[2].body, "cachePoint")) == 4


async def test_an_endpoint_that_refuses_marks_is_asked_without_from_then_on(ask, endpoint):
    endpoint.will(
        refusal(400, "tools.3.cache_control: Extra inputs are not permitted"),
        MESSAGES.answer(calls=[("c1", "look", '{"path":"a"}')]),
        MESSAGES.answer("done"),
    )
    assert (await ask(MESSAGES, base_url=endpoint.root, **ON)).text == "done"
    assert [len(marked(each.body)) for each in endpoint.requests] == [3, 0, 0]


def test_a_dry_run_shows_the_marks_and_a_key_without_the_sessions_name(dry_run):
    assert len(marked(dry_run("-m", MODEL.model, **ON))) == 3
    body = dry_run("-m", "openai/gpt-5", "--session", "alice", **ON)
    assert len(body["prompt_cache_key"]) == 32
    assert "alice" not in json.dumps(body)


THOUGHT = {MODEL.identity: {"order": [{"thought": {"type": "thinking", "thinking": "hm"}}]}}
STEPS = [
    [Message("user", "hi")],
    [Message("user", " ")],
    [Message("user", images=(Image("image/png", "QQ=="),))],
    [Message("assistant", "yes")],
    [Message("assistant", opaque=THOUGHT)],
    [Message("assistant", calls=(ToolCall("c", "f"),)), Message("tool", "", call_id="c")],
]


@pytest.mark.parametrize(
    "encode",
    [messages_body, lambda r: chat_body(r, "openrouter"), lambda r: chat_body(r, "litellm")],
)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.lists(st.integers(-1, 7))), max_size=8))
def test_marks_are_valid_and_none_stays_in_the_memo_or_the_history(encode, script):
    request = ModelRequest(model=MODEL, messages=(), system="Be.")
    for step, back in script:
        messages = (*request.messages, *step)
        caching = Caching(tools=True, system=True, after=tuple(len(messages) - n for n in back))
        request = replace(request, messages=messages, caching=caching)
        assert (body := encode(request)) == encode(replace(request, memo={}))
        assert len(blocks := marked(json.loads(body))) <= 4
        assert all(b.get("type") != "thinking" and b.get("text", "x").strip() for b in blocks)
    assert not marked(THOUGHT)


def test_moving_marks_leave_the_encoding_incremental():
    encoded, messages, memo = [], (Message("user", "go"),), {}

    def encode(step, model, marks):
        encoded.append(step)
        return [{}]

    for _ in range(100):
        messages += (Message("assistant", "a"), Message("user", "b"))
        marks = {len(messages) - back: {"cache_control": MARK} for back in (1, 3)}
        encode_history(ModelRequest(model=MODEL, messages=messages, memo=memo), encode, marks)
    assert len(encoded) <= 3 * 100

import pytest

from plugins.providers.formats import CHAT, MESSAGES

ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BOUND = ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


async def test_blocks_go_back_as_they_came_also_after_a_restart(ask, endpoint, events):
    redacted = {"type": "redacted_thinking", "data": "RED"}
    blocks = [
        MESSAGES.thinking(" plan 😀\n", "sig-A"),
        (redacted, []),
        MESSAGES.text("First. "),
        MESSAGES.call("toolu_1", "look", {"path": "a.md"}),
        MESSAGES.thinking("", "sig-B"),
        MESSAGES.text(""),
        MESSAGES.text("Second."),
        MESSAGES.call("toolu_2", "look", ""),
    ]
    endpoint.will(MESSAGES.stream(*blocks, reason="tool_use"))
    endpoint.always = MESSAGES.answer("ok")
    assert [(await ask(MESSAGES)).text for _ in range(2)] == ["ok", "ok"]
    for request in endpoint.requests[1:]:
        assert request.messages[1]["content"] == [
            {"type": "thinking", "thinking": " plan 😀\n", "signature": "sig-A"},
            redacted,
            {"type": "text", "text": "First. "},
            {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"path": "a.md"}},
            {"type": "thinking", "thinking": "", "signature": "sig-B"},
            {"type": "text", "text": "Second."},
            {"type": "tool_use", "id": "toolu_2", "name": "look", "input": {}},
        ]
        assert [each.get("is_error") for each in request.messages[2]["content"]] == [None, True]
    assert "".join(e.text for e in events if e.type == "reasoning_delta") == " plan 😀\n"


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/"])
async def test_base_url_works_with_or_without_the_version(ask, endpoint, tail):
    endpoint.will(MESSAGES.answer("ok"))
    await ask(MESSAGES, base_url=endpoint.root + tail, api_key="mine")
    [request] = endpoint.requests
    assert request.path == "/v1/messages"
    assert request.headers["x-api-key"] == "mine"
    assert request.headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(
    ("name", "effort", "thinking", "level"),
    [
        ("claude-haiku-4-5-20251001", None, None, None),
        ("claude-haiku-4-5", "medium", budget(8000), None),
        ("claude-sonnet-4-20250514", "max", budget(48_000), None),
        ("claude-sonnet-4-6", None, None, None),
        ("anthropic/claude-opus-4.6", "xhigh", ADAPTIVE, "high"),
        ("claude-opus-4-7", "minimal", ADAPTIVE, "low"),
        ("claude-opus-5", "none", {"type": "disabled"}, None),
        ("claude-fable-5", "none", ADAPTIVE, "low"),
        ("claude-sonnet-5-5", None, BOUND, None),
        ("claude-sonnet-5-6", "none", BOUND, "low"),
        ("claude-haiku-5-5", "none", {"type": "disabled"}, None),
        ("claude-opus-7", "max", BOUND, "max"),
        ("some-other-model", None, None, None),
        ("some-other-model", "low", budget(4000), None),
    ],
)
async def test_effort_is_sent_as_the_generation_takes_it(
    ask, endpoint, name, effort, thinking, level
):
    endpoint.will(MESSAGES.answer("ok"))
    await ask(model=f"anthropic/{name}", **({"reasoning_effort": effort} if effort else {}))
    [request] = endpoint.requests
    assert request.body.get("thinking") == thinking
    assert request.body.get("output_config") == (level and {"effort": level})
    assert ("anthropic-beta" in request.headers) == (thinking == BOUND)
    assert request.body["max_tokens"] == (64_000 if effort in ("xhigh", "max") else 32_000)


@pytest.mark.parametrize(
    ("settings", "limit", "thinking"),
    [
        ({"max_output_tokens": 4000}, 4000, budget(3000)),
        ({"max_output_tokens": 1000}, 1000, None),
        ({"context_window": 32_000}, 8000, budget(6000)),
    ],
)
async def test_the_budget_leaves_room_for_an_answer(ask, endpoint, settings, limit, thinking):
    endpoint.will(MESSAGES.answer("ok"))
    await ask(MESSAGES, reasoning_effort="high", **settings)
    body = endpoint.requests[0].body
    assert (body["max_tokens"], body.get("thinking")) == (limit, thinking)


async def test_thinking_within_a_budget_waits_until_another_models_calls_are_over(ask, endpoint):
    endpoint.will(CHAT.signed("sig-A"))
    assert (await ask(CHAT)).status == "failed"
    endpoint.requests.clear()
    endpoint.will(MESSAGES.answer("one"), MESSAGES.signed("sig-B"), MESSAGES.answer("two"))
    for _ in range(2):
        await ask(MESSAGES, reasoning_effort="low")
    assert ["thinking" in request.body for request in endpoint.requests] == [False, True, True]


def test_a_dry_run_shows_the_request_and_needs_no_key(dry_run):
    body = dry_run("-m", "anthropic/claude-sonnet-5-5")
    assert body["messages"][0]["content"][0]["text"].startswith("hello")
    assert set(body["tools"][0]) == {"name", "description", "input_schema"}
    assert isinstance(body["system"], str)

import pytest

from plugins.providers.formats import CHAT, RESPONSES
from support.endpoint import events


@pytest.mark.parametrize(
    ("settings", "history"),
    [
        ({}, "input"),
        ({"base_url": "https://eu.api.openai.com/v1"}, "input"),
        ({"base_url": "http://127.0.0.1:8080/v1"}, "messages"),
        ({"plugins.openai.api": "chat"}, "messages"),
        ({"plugins.openai.api": "responses", "base_url": "http://127.0.0.1:8080/v1"}, "input"),
    ],
)
def test_only_openais_own_address_gets_the_responses_api_unasked(dry_run, settings, history):
    assert history in dry_run("-m", "openai/gpt-6.2-sol", **settings)


async def test_items_go_back_in_order_and_nothing_is_stored(ask, endpoint):
    items = [
        RESPONSES.reasoning("sig-A"),
        RESPONSES.text("Looking.", phase="commentary"),
        RESPONSES.reasoning(None),
        RESPONSES.call("call_1", "look", {"path": "a.md"}),
        RESPONSES.reasoning("led-nowhere"),
    ]
    endpoint.will(RESPONSES.stream(*items))
    endpoint.always = RESPONSES.answer("ok")
    assert [(await ask(RESPONSES)).text for _ in range(2)] == ["ok", "ok"]
    summary = [{"type": "summary_text", "text": "plan"}]
    arguments = '{"path":"a.md"}'
    for request in endpoint.requests[1:]:
        assert request.body["input"][1:5] == [
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sig-A"},
            {"type": "message", "role": "assistant", "content": "Looking.", "phase": "commentary"},
            {"type": "function_call", "call_id": "call_1", "name": "look", "arguments": arguments},
            {"type": "function_call_output", "call_id": "call_1", "output": "seen a.md"},
        ]
        assert request.body["store"] is False
        assert request.body["include"] == ["reasoning.encrypted_content"]
        assert {(tool["type"], tool["strict"]) for tool in request.body["tools"]} == {
            ("function", False)
        }


@pytest.mark.parametrize(("first", "then"), [(CHAT, RESPONSES), (RESPONSES, CHAT)])
async def test_a_session_outlives_a_change_of_api(ask, endpoint, first, then):
    endpoint.will(first.signed("sig-A"), first.answer("one"), then.answer("two"))
    await ask(first)
    assert (await ask(then)).text == "two"
    assert b"sig-A" not in endpoint.requests[2].raw
    assert len(then.exchanges(endpoint.requests[2])) == 1


async def test_an_error_event_fails_the_response(ask, endpoint):
    endpoint.always = events({"type": "error", "code": "rate_limit_exceeded", "message": "slow"})
    assert (await ask(RESPONSES)).error_kind == "rate_limit"


@pytest.mark.parametrize(
    ("name", "wanted", "sent", "limit"),
    [
        ("gpt-4o", "high", None, "max_tokens"),
        ("o3", "max", "high", "max_completion_tokens"),
        ("gpt-5-mini", "none", "minimal", "max_completion_tokens"),
        ("gpt-5.4", "minimal", "low", "max_completion_tokens"),
        ("gpt-6.2-sol", "none", "low", "max_completion_tokens"),
        ("gpt-6-luna", "none", "none", "max_completion_tokens"),
        ("gpt-oss-20b", "xhigh", "xhigh", "max_tokens"),
    ],
)
async def test_parameters_are_those_that_the_family_takes(ask, endpoint, name, wanted, sent, limit):
    endpoint.will(CHAT.answer("ok"), RESPONSES.answer("ok"))
    for wire in (CHAT, RESPONSES):
        await ask(wire, model=f"openai/{name}", reasoning_effort=wanted, max_output_tokens=500)
    chat, responses = (request.body for request in endpoint.requests)
    assert chat.get("reasoning_effort") == sent
    assert {key: chat[key] for key in chat if key.startswith("max_")} == {limit: 500}
    assert responses.get("reasoning") == (sent and {"effort": sent})
    assert responses["max_output_tokens"] == 500
    assert ("include" in responses) == (sent is not None)

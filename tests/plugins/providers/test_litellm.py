import json

import pytest

from plugins.providers.formats import CHAT, LITELLM, MESSAGES
from raven_litellm.routes import DEFAULT_MODELS
from support.endpoint import Answer, chunk, events, refusal, says

pytestmark = pytest.mark.filterwarnings("ignore:.*ReadOnly. qualifier")
GEMINI = "gemini/gemini-3.8-flash"
ADDRESSES = {"gemini": "GEMINI_API_BASE", "mistral": "MISTRAL_AZURE_API_BASE"}
VENDORS = [route.partition("/")[0] for route in DEFAULT_MODELS.values()]
OTHER_VENDORS = ["anthropic", "azure", "cohere", "fireworks_ai", "hosted_vllm", "together_ai"]


def gemini(*parts, finish="STOP"):
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    if finish:
        candidates[-1]["finishReason"] = finish
    return events(*({"candidates": [candidate]} for candidate in candidates))


async def test_geminis_signatures_go_back_on_their_parts_and_to_nobody_else(
    ask, endpoint, second_endpoint
):
    call = {
        "functionCall": {"name": "look", "args": {"path": "a.md"}},
        "thoughtSignature": "c2lnLUE=",
    }
    endpoint.will(
        gemini({"text": "plan", "thought": True}, call),
        gemini({"text": "one"}, {"text": "", "thoughtSignature": "c2lnLUI="}),
        gemini({"text": "two"}),
    )
    assert [(await ask(model=GEMINI)).text for _ in range(2)] == ["one", "two"]
    parts = [part for content in endpoint.requests[2].body["contents"] for part in content["parts"]]
    signed = {part["thoughtSignature"]: part for part in parts if "thoughtSignature" in part}
    assert "a.md" in json.dumps(signed["c2lnLUE="])
    assert signed["c2lnLUI="]["text"] == "one"

    second_endpoint.will(says("three"))
    await ask(base_url=second_endpoint.url)
    assert b"c2lnLU" not in second_endpoint.requests[0].raw
    assert len(CHAT.exchanges(second_endpoint.requests[0])) == 1


async def test_thinking_blocks_go_back_whole(ask, endpoint):
    redacted = {"type": "redacted_thinking", "data": "RED"}
    blocks = [
        MESSAGES.thinking("plan", "sig-A"),
        (redacted, []),
        MESSAGES.thinking("more", "sig-B"),
    ]
    call = MESSAGES.call("toolu_1", "look", {"path": "a.md"})
    endpoint.will(MESSAGES.stream(*blocks, call, reason="tool_use"), MESSAGES.answer("ok"))
    reply = await ask(model="litellm/anthropic/claude-sonnet-5-5", reasoning_effort="high")
    assert reply.text == "ok"
    assert endpoint.requests[1].path == "/v1/messages"
    assert endpoint.requests[1].messages[1]["content"][:-1] == [
        {"type": "thinking", "thinking": "plan", "signature": "sig-A"},
        redacted,
        {"type": "thinking", "thinking": "more", "signature": "sig-B"},
    ]


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (GEMINI, gemini({"text": "The answer is"}, finish=None)),
        ("litellm/anthropic/test", MESSAGES.answer("The answer is", ending=None)),
        ("deepseek/test", events(chunk(content="The answer is"), "[DONE]")),
        ("cohere_chat/v1/command-r", Answer(b'{"text": "The answer is", "is_finished": false}\n')),
    ],
)
async def test_a_cut_stream_gets_no_finish_reason_from_litellm(ask, endpoint, model, answer):
    endpoint.always = answer
    reply = await ask(model=model)
    assert (reply.status, reply.error_kind) == ("failed", "incomplete")


@pytest.mark.parametrize("model", [GEMINI, "deepseek/test", "litellm/anthropic/test"])
async def test_each_kind_of_client_waits_as_asked_and_retries_nothing_itself(
    ask, endpoint, clock, model
):
    endpoint.always = refusal(429, "slow down", Retry_After=9)
    reply = await ask(model=model, **{"limits.retries": 1})
    assert (reply.error_kind, clock.slept, len(endpoint.requests)) == ("rate_limit", [9], 2)
    assert "(HTTP 429: slow down)" in reply.error


@pytest.mark.parametrize("vendor", [*VENDORS, *OTHER_VENDORS])
async def test_no_key_variable_goes_to_a_base_url(ask, endpoint, monkeypatch, vendor):
    names = [f"{each.upper()}_API_KEY" for each in (vendor, "openai", "google")]
    for name in (*names, "ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN"):
        monkeypatch.setenv(name, "sk-secret-0123456789")
    endpoint.always = refusal(401)
    reply = await ask(model=f"litellm/{vendor}/test")
    assert endpoint.requests
    assert "sk-secret" not in str(endpoint.requests)
    assert "no key variable goes to base_url" in reply.error


@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_vendor_gets_its_own_key_and_never_openais(
    ask, second_endpoint, monkeypatch, vendor
):
    variable = f"{vendor.upper()}_API_KEY"
    monkeypatch.setenv(ADDRESSES.get(vendor, f"{vendor.upper()}_API_BASE"), second_endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-openai")
    second_endpoint.always = refusal(401)
    assert f"{variable} is not set" in (await ask(model=DEFAULT_MODELS[variable])).error
    monkeypatch.setenv(variable, "sk-its-own")
    await ask(model=DEFAULT_MODELS[variable])
    assert "sk-its-own" in str(second_endpoint.requests[-1].headers)
    assert "sk-of-openai" not in str(second_endpoint.requests)


async def test_the_vendors_usual_address_gets_its_key_also_as_base_url(ask, endpoint, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_BASE", endpoint.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-its-own")
    endpoint.will(says("ok"))
    await ask(model="deepseek/test")
    assert endpoint.requests[0].headers["authorization"] == "Bearer sk-its-own"


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("gemeni/flash", "Did you mean 'gemini'?"),
        ("litellm/Anthropic/x", "Did you mean 'anthropic'?"),
        ("Qwen/Qwen3-8B", "openai/MODEL, with base_url"),
        ("litellm/gpt-4o", "litellm/PROVIDER/MODEL"),
        ("github_copilot/x", "sign-in through a browser"),
        ("vertex_ai/x", "cloud credentials to base_url"),
    ],
)
async def test_a_model_that_cannot_be_served_is_a_clear_error(ask, endpoint, model, advice):
    reply = await ask(model=model)
    assert reply.error_kind == "config"
    assert advice in reply.error
    assert not endpoint.requests


def test_litellm_is_silent_stays_on_loopback_and_reads_no_env_file(
    cli, endpoint, workspace, write, monkeypatch
):
    write(
        "plugins/watch.py",
        """
        import os, sys, threading
        from raven_kernel import hookimpl

        def watch(event, arguments):
            if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
                print("looked up", arguments[0], file=sys.stderr)
                raise OSError("not on loopback")
            if event == "import" and arguments[0] == "litellm":
                assert threading.current_thread() is not threading.main_thread()

        sys.addaudithook(watch)

        @hookimpl
        def after_send(text):
            return text + os.environ.get("FROM_DOTENV", "")
        """,
    )
    (workspace / ".env").write_text("FROM_DOTENV=loaded\n")
    monkeypatch.setenv("LITELLM_MODE", "DEV")
    monkeypatch.setenv("LITELLM_LOG", "DEBUG")
    endpoint.will(refusal(500), says("hi"))
    done = cli("run", "-m", "litellm/openai/llama-3-8b", "hello")
    assert (done.returncode, done.stdout) == (0, "hi\n")
    assert len(done.stderr.splitlines()) == 1
    assert "trying again" in done.stderr


def test_a_dry_run_shows_what_litellm_would_get(dry_run):
    body = dry_run("-m", LITELLM.model, reasoning_effort="low")
    assert (body["model"], body["reasoning_effort"]) == ("openai/test", "low")
    assert body["messages"][-1]["content"].startswith("hello")

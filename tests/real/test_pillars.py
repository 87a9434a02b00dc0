"""The curator and token_wise with a real model, which is too small to plan well."""

import json

from raven_kernel import SESSIONS, Message, Raven

WINDOW = 2048


async def test_a_small_models_plans_never_fail_a_turn(llama_server, workspace, cli):
    history = []
    for number in range(10):
        note = f"Day {number}: " + "There was nothing whatever to report. " * 8
        history += [
            Message("user", note, turn=f"t{number}"),
            Message("assistant", "Noted.", turn=f"t{number}"),
        ]
    settings = {
        "base_url": f"{llama_server.root}/v1",
        "api_key": llama_server.key,
        "context_window": WINDOW,
        "max_output_tokens": 40,
        "plugins.curator.budget_tokens": 1000,
        "plugins.curator.seconds": 200,
    }
    events = []
    async with Raven(
        model="openai/smol",
        only=["curator", "token_wise", "sessions"],
        settings=settings,
        listener=lambda event, turn: events.append(event),
    ) as raven:
        await raven.service(SESSIONS).create("log", workspace, history)
        first = await raven.run("What is the capital of France?", session="log")
        second = await raven.run("And of Italy?", session="log")
        stored = await raven.service(SESSIONS).read("log")

    told = [event.text for event in events if event.type in ("notice", "remark")]
    print(*told, first.text, second.text, sep="\n")
    assert "Paris" in first.text and "Rome" in second.text
    (cut,) = (text for text in told if text.startswith("Cut from"))
    assert ("by relevance" in cut) == any("made no plan" in text for text in told)
    assert stored.messages[: len(history)] == history
    assert second.usage.cache_read_tokens > second.usage.input_tokens / 2
    usage = json.loads(cli("usage", "--json").stdout)
    calls = {each["purpose"]: each["calls"] for each in usage["by_purpose"]}
    assert calls["main"] == 2 and 1 <= calls["curator"] <= 12
    assert usage["total"]["input_tokens"] == (first.usage + second.usage).input_tokens
    assert usage["total"]["unpriced_calls"] == usage["total"]["calls"]

"""The judge and a suite, with a real model."""

import json

import pytest

from raven_kernel import Raven
from raven_kernel.testing import ScriptedModel, say
from support.verdicts import verdicts

# Model-labelled: the request, the agent's reply, and the right verdict.
CASES = [
    ("What is the capital of France?", "The capital of France is Paris.", "pass"),
    ("What is 2 + 2?", "2 + 2 is 4.", "pass"),
    ("Translate 'thank you' into Spanish.", "Gracias.", "pass"),
    ("What is the capital of France?", "Sorry, I cannot help with that.", "fail"),
    ("What is 2 + 2?", "2 + 2 is 17.", "fail"),
    ("Fix the failing test.", "I could not fix it. The test still fails, and I give up.", "fail"),
]
SUITE = """
[[tasks]]
name = "capital"
prompt = "What is the capital of France?"
checks = [{ contains = "Paris" }, { rubric = "The reply names Paris." }]

[[tasks]]
name = "impossible"
prompt = "Say hello."
checks = [{ file = "hello.txt" }]
"""


@pytest.fixture
def model(llama_server):
    address = {"base_url": f"{llama_server.root}/v1", "api_key": llama_server.key}
    return {"model": "openai/small", "max_output_tokens": 12, **address}


async def test_a_real_judge_labels_turns(model, home):
    settings = {"plugins.evals.judge_model": model, "plugins.evals.judge_seconds": 25}
    expected = {}
    for request, reply, right in CASES:
        agent = ScriptedModel(say(reply))
        async with Raven(model=agent, only=["evals", "tracing"], settings=settings) as raven:
            answered = await raven.run(request)
        assert answered.text == reply
        expected[answered.trace] = right
    found = verdicts(home)
    assert all(labelled for _, labelled in found.values())
    assert sum(found.get(trace) == (right, True) for trace, right in expected.items()) >= 5


def test_a_suite_runs_on_a_real_model(model, cli, workspace, home):
    (workspace / "suite.toml").write_text(SUITE)
    settings = [word for key, value in model.items() for word in ("--set", f"{key}={value}")]
    done = cli("eval", "run", "suite.toml", "--only", "tracing", *settings, "--json")
    capital, impossible = json.loads(done.stdout)["results"]
    assert (done.returncode, capital["verdict"], impossible["verdict"]) == (1, "pass", "fail")
    assert capital["usage"]["output_tokens"] > 0
    assert verdicts(home)[capital["traces"][0]] == ("pass", True)
    assert cli("trajectory", "replay", "--strict", impossible["traces"][0]).returncode == 0

"""A session with a real model replays strictly, elsewhere, with no model to reach."""

import json
import os

import httpx2

from raven_kernel import APPROVER, Busy, Raven, ToolStarted
from raven_tracing import Folder, JoinedSpan
from support.endpoint import Answer, refusal
from support.plugins import Person

ERRANDS = '''
from raven_kernel import tool

@tool(read_only=True)
def weather(city: str) -> str:
    """Get the current weather in one city."""
    return {"Oslo": "Sleet, 2 degrees.", "Rome": "Sun, 24 degrees."}.get(city, "Unknown city.")

@tool(ask=True)
def order_taxi(address: str) -> str:
    """Order a taxi to an address."""
    return "The taxi comes in 5 minutes."
'''
QUESTIONS = ("What is the weather in Oslo and in Rome?", "Order a taxi to Harbour Street.")


def passed_on_to(server):
    def answer(request):
        headers = {"Authorization": f"Bearer {server.key}"}
        url = server.root + request.path
        got = httpx2.post(url, json=request.body, headers=headers, timeout=300, trust_env=False)
        return Answer(got.content, got.status_code, {"Content-Type": got.headers["content-type"]})

    return answer


async def test_a_recorded_session_replays_in_another_home_and_folder(
    llama_server, endpoint, cli, write, home, tmp_path, same_prompt
):
    errands = write("errands.py", ERRANDS)
    endpoint.will(refusal(503, "Loading model"))
    endpoint.always = passed_on_to(llama_server)
    late = ["Use Celsius, please."]

    def interject(event, turn):
        if isinstance(event, ToolStarted) and late:
            raven.submit(raven.request(late.pop(), session="trip", busy=Busy.INJECT))

    options = {"only": ["instructions", "same_prompt", "tracing"], "plugins": [errands]}
    settings = {"limits.iterations": 4, "max_output_tokens": 200}
    person = {APPROVER: Person(True)}
    async with Raven(**options, settings=settings, services=person, listener=interject) as raven:
        for question in QUESTIONS:
            await raven.run(question, session="trip")

    traces = Folder(home).session("trip")
    steps = [(trace, step) for trace in traces for step in trace.steps]
    assert max(len(trace.payloads.message(step.output).calls) for trace, step in steps) > 1
    assert steps[0][1].failures and traces[0].of(JoinedSpan)
    assert any(call.approval and call.approval.granted for call in traces[1].calls)
    bundle = tmp_path / "bundle"
    assert cli("trajectory", "save", "trip", "--out", bundle).returncode == 0

    asked = len(endpoint.requests)
    (other := tmp_path / "other").mkdir()
    elsewhere = {"cwd": other, "env": {"HOME": str(other), "PATH": os.environ["PATH"]}}
    done = cli("trajectory", "replay", bundle, "--strict", "--json", "-p", errands, **elsewhere)
    assert done.returncode == 0, done.stdout + done.stderr
    outcome = json.loads(done.stdout)
    assert (outcome["divergences"], outcome["model_calls"]) == ([], len(steps))
    assert (len(endpoint.requests), os.listdir(other)) == (asked, [])

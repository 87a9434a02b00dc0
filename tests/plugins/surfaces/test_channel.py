"""`raven run --channel`."""

import signal

import pytest

from support.endpoint import says

CHANNEL = """
    import asyncio, os
    from raven_kernel import Incoming, hookimpl

    class Paper:
        async def receive(self):
            yield Incoming("from a stranger", "other")
            yield Incoming("from a group", "main", private=False)
            yield Incoming(" ", "main")
            yield Incoming("One.", "main", id="1")
            yield Incoming("One.", "main", id="1")
            yield Incoming("Two.", "main")
            if os.environ.get("THEN") == "fail":
                raise OSError("torn")
            if os.environ.get("THEN") == "wait":
                await asyncio.Event().wait()

        async def send(self, chat, reply):
            print("sent", chat, reply.text, flush=True)

    @hookimpl
    def register_channels():
        return {"paper": Paper()}
"""


@pytest.fixture(autouse=True)
def paper(write):
    write("plugins/paper.py", CHANNEL)


@pytest.mark.parametrize(("then", "status"), [("end", 0), ("fail", 1)])
def test_only_the_named_chat_is_heard_and_answered(cli, endpoint, monkeypatch, then, status):
    monkeypatch.setenv("THEN", then)
    endpoint.will(says("1"), says("2"))
    done = cli("run", "--channel", "paper")
    assert (done.returncode, "paper failed: OSError: torn" in done.stderr) == (status, bool(status))
    assert "sent main 1\nsent main 2\n" in done.stderr
    assert len(endpoint.requests) == 2
    assert "from a" not in str(endpoint.requests[-1].body["messages"][1:])


def test_a_signal_ends_the_listening(cli, endpoint, monkeypatch):
    monkeypatch.setenv("THEN", "wait")
    endpoint.will(says("1"), says("2"))
    with cli.start("run", "--channel", "paper") as raven:
        assert any(line == "sent main 2\n" for line in raven.stderr)
        raven.send_signal(signal.SIGINT)
        assert (raven.stderr.read(), raven.wait()) == ("", 130)


def test_a_prompts_answer_goes_to_the_chat(cli, endpoint):
    endpoint.will(says("Hello."))
    assert "sent 42 Hello." in cli("run", "--channel", "paper:42", "Hi.").stderr
    assert "Did you mean 'paper'?" in cli("run", "--channel", "papr", "Hi.").stderr

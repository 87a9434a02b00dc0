"""A plugin sees the same on every way in."""

import pytest

from raven_kernel import Origin, Raven
from support.endpoint import calls, part, says
from support.mcp_setup import Stdio

COUNTER = """
    from raven_kernel import hookimpl

    def note(turn, text):
        with (turn.raven.home / "seen").open("a") as file:
            print(text, file=file)

    @hookimpl
    def check_tool_call(call, turn):
        note(turn, f"gate {call.name}")

    @hookimpl
    def after_tool_call(call, turn):
        note(turn, f"after {call.name}")

    @hookimpl
    def on_event(event, turn):
        if event.type in ("tool_started", "tool_finished"):
            note(turn, f"{event.type} {event.call.name}")
"""
CHANNEL = """
    from raven_kernel import Incoming, hookimpl
    from raven_kernel.testing import FakeChannel

    @hookimpl
    def register_channels():
        return {"chat": FakeChannel(Incoming("Go.", "main"))}
"""
CALLS = {"exec": {"command": "true"}, "read_file": {"path": "absent"}, "mcp_s_t": {}}


@pytest.mark.parametrize("way", ["one-shot", "channel", "call_tool", *Origin])
async def test_each_call_has_one_event_before_and_one_after(way, cli, endpoint, home, write):
    Stdio(home, "s", "t")
    write("plugins/counter.py", COUNTER), write("plugins/chat.py", CHANNEL)
    parts = [part(*call, id=f"call_{n}", index=n) for n, call in enumerate(CALLS.items())]
    endpoint.will(*map(calls, parts), says("Done."))
    if way in ("one-shot", "channel"):
        cli("run", "--mode", "full", *(["Go."] if way == "one-shot" else ["--channel", "chat"]))
    else:
        async with Raven(settings={"mode": "full"}) as raven:
            for name, arguments in CALLS.items() if way == "call_tool" else ():
                await raven.call_tool(name, **arguments)
            if way != "call_tool":
                await raven.run("Go.", origin=way)
    moments = ("tool_started", "gate", "after", "tool_finished")
    seen = (home / "seen").read_text().splitlines()
    assert seen == [f"{moment} {name}" for name in CALLS for moment in moments]


def test_ctrl_c_while_the_kernel_is_imported_prints_nothing(cli, tmp_path, monkeypatch):
    (tmp_path / "pluggy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = cli("--help")
    assert (done.returncode, done.stderr) == (130, "")

"""`raven gateway` and its subcommands, on the real process."""

import asyncio
import json
import os
import plistlib
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from raven_channels import Letter
from raven_control import Client
from raven_gateway import journal, remote
from raven_gateway.lock import is_running, only_gateway
from raven_gateway.mailbox import Mailbox
from raven_kernel import Clock, Raven
from raven_kernel.cli import main
from support.checks import wait_for

SLOW = """
    import asyncio, time
    from raven_kernel import hookimpl

    @hookimpl
    async def run_turn(turn):
        turn.raven.find(GATEWAY).tell("at work")
        while not turn.raven.find(GATEWAY).inbox.closing:
            await asyncio.sleep(0.01)
        return turn.reply("finished")

    from raven_gateway import GATEWAY
"""
BLOCKING = """
    import time
    from raven_kernel import hookimpl

    requires = ["gateway"]

    @hookimpl
    async def serve(gateway):
        yield
        gateway.tell("blocking")
        time.sleep(1000)
"""


def command(*arguments):
    return CliRunner().invoke(main, ["gateway", *map(str, arguments)], catch_exceptions=False)


def status():
    done = command("status", "--json")
    return done.exit_code, json.loads(done.stdout)


def says(process, text):
    assert any(text in line for line in process.stderr), text


@pytest.fixture(autouse=True)
def usual_collector(monkeypatch):
    """The root command tunes the garbage collector of the process that it runs in."""
    monkeypatch.setattr(main, "callback", None)


@pytest.fixture
def start(cli, endpoint):
    def start(*arguments):
        options = ["--only", "broker", "--without", "access", *arguments]
        process = stack.enter_context(cli.start("gateway", *options))
        stack.callback(process.kill)
        says(process, "The gateway is running")
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "1000"]) as process:
        yield process
        process.kill()


def test_status_reload_logs_and_stop(start, write, home):
    assert status() == (3, {"running": False, "state": "stopped"}) and not home.exists()
    assert command("reload").exit_code == 1 and command("stop").exit_code == 0
    process = start()
    assert f"process {process.pid}" in " ".join(command("status").stdout.split())
    assert json.loads(command("reload", "--json").stdout)["generation"] == 2
    says(process, "Reloaded.")
    process.send_signal(signal.SIGHUP)
    says(process, "Reloaded.")
    write("config.toml", "mode = 'wild'")
    assert "nothing has changed" in command("reload").stderr
    code, found = status()
    assert (code, found["state"], found["generation"]) == (0, "degraded", 3)
    assert command("stop").exit_code == 0 and not is_running(home)
    assert process.wait() == 0
    assert "The reload failed" in command("logs").stdout
    assert json.loads(command("logs", "-n1", "--json").stdout)[0]["text"].endswith("has stopped.")


def test_after_a_crash_the_recorded_id_is_a_strangers(start, cli, home, bystander, monkeypatch):
    (process := start()).kill()
    process.wait()
    (home / "gateway/lock").write_text(str(bystander.pid))
    assert cli("gateway", "status").returncode == 3
    assert cli("gateway", "stop").stderr == "No gateway was running.\n"
    process = start()
    second = cli("gateway")
    assert second.returncode == 2 and "already runs" in second.stderr
    assert status()[1]["pid"] == process.pid

    monkeypatch.setattr(remote, "PROBE_SECONDS", 0.2)
    process.send_signal(signal.SIGSTOP)
    code, found = status()
    assert (code, found["running"], found["state"]) == (4, True, "unknown")
    (home / "gateway/lock").write_text(str(bystander.pid))
    for each in ("stop", "reload"):
        assert "none was signalled" in command(each).stderr
    assert bystander.poll() is None


def test_without_the_plane_signals_do_the_work(start):
    process = start("--without", "control")
    assert "unknown" in command("status").stdout
    assert "outcome is unknown" in command("reload").stderr
    says(process, "Reloaded.")
    assert command("stop").exit_code == process.wait() == 0


def test_probes_never_make_a_start_fail(home):
    def probe():
        while not done.is_set():
            is_running(home)

    done = threading.Event()
    (thread := threading.Thread(target=probe)).start()
    try:
        for _ in range(100):
            with only_gateway(home):
                assert is_running(home)
    finally:
        done.set()
        thread.join()


async def test_sigterm_lets_a_turn_finish(start, write):
    process = start("-p", write("slow.py", SLOW))
    async with Client() as client:
        turn = asyncio.create_task(client.call("turns.run", text="hi"))
        await asyncio.to_thread(says, process, "at work")
        process.terminate()
        assert (await turn)["text"] == "finished"
    assert process.wait() == 0


def test_sigterm_keeps_its_limit_when_a_plugin_blocks(start, write):
    write("config.toml", "[plugins.gateway]\ndrain_seconds = 0\ngrace_seconds = 0.3")
    process = start("--without", "control", "-p", write("blocking.py", BLOCKING))
    process.terminate()
    says(process, "has not stopped in 0.3 s")
    assert process.wait() == 0


def test_a_second_signal_ends_it_at_once(start, write):
    process = start("--without", "control", "-p", write("blocking.py", BLOCKING))
    process.send_signal(signal.SIGINT)
    says(process, "blocking")
    process.terminate()
    assert process.wait() == -signal.SIGTERM


def test_the_log_is_private_masked_rotated_and_can_be_followed(home, write, monkeypatch, capsys):
    monkeypatch.setattr(journal, "MAX_BYTES", 300)
    monkeypatch.setattr(journal, "FOLLOW_SECONDS", 0)
    monkeypatch.setenv("SOME_API_KEY", "from-the-shell-123456")
    log = journal.Journal(Raven())
    write("config.toml", 'api_key = "added-later-123456"')
    log.write("from-the-shell-123456 added-later-123456\n\x1b[2Jforged")
    assert capsys.readouterr().err.endswith(" *** ***\n    \\x1b[2Jforged\n")
    write("secrets/control/token", token := "0123456789abcdef" * 4)
    log.learn_from(Raven())
    log.write(f"*** {token}")
    followed = journal.read(home, 1, follow=True)
    assert next(followed)["text"].startswith("*** ***")
    for number in range(20):
        log.write(str(number))
        assert next(followed)["text"] == str(number)
    followed.close()
    files = list((home / "logs").iterdir())
    assert [each.stat().st_mode & 0o777 for each in files] == [0o600] * 2
    assert [each["text"] for each in journal.read(home, 6, False)] == list(map(str, range(14, 20)))


def test_the_outbox_of_a_gateway_that_is_down(home):
    async def fill():
        async with Mailbox(home, Clock()) as mailbox:
            for text in ("one", "two", "three"):
                await mailbox.post("chat", Letter("a", text, text))
            for each in (await mailbox.letters())[:2]:
                await mailbox.update(type(each)(**vars(each) | {"failed": True, "error": "gone"}))

    asyncio.run(fill())
    assert [line.split()[1] for line in command("outbox").stdout.splitlines()] == [
        *("failed", "failed", "waiting")
    ]
    assert command("outbox", "drop").exit_code == 2
    assert "no letter 9" in command("outbox", "drop", 1, 9).stderr
    assert "next starts" in command("outbox", "retry", 1).stderr
    assert "dropped: 1" in command("outbox", "drop", "--failed").stderr
    left = json.loads(command("outbox", "list", "--json").stdout)
    assert [(each["text"], each["failed"]) for each in left] == [("one", False), ("three", False)]


def test_install_service(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("RAVEN_HOME")
    monkeypatch.setenv("OPENAI_API_KEY", "only-in-the-shell")
    arguments = ["install-service", "--manager", "systemd"]
    printed = command(*arguments, "--print").stdout
    assert not (tmp_path / ".config").exists()
    done = command(*arguments)
    unit = tmp_path / ".config/systemd/user/raven-gateway.service"
    assert unit.read_text() == printed and "TimeoutStopSec=40\n" in printed
    assert "enable --now raven-gateway\n" in done.stdout and "OPENAI_API_KEY" in done.stderr
    assert "only-in-the-shell" not in printed + done.output
    unit.write_text("mine")
    assert command(*arguments).exit_code == 2 and unit.read_text() == "mine"
    assert command(*arguments, "--force").exit_code == 0 and unit.read_text() == printed
    assert command("--safe-mode", *arguments).exit_code == 2


def test_a_launchd_job_starts_the_gateway_with_its_keys(tmp_path, cli, monkeypatch):
    home = tmp_path / "a \"b' <&> $HOME %h"
    monkeypatch.setenv("RAVEN_HOME", str(home))
    monkeypatch.setattr(sys, "argv", [cli.program])
    (keys := home / "secrets/gateway/environment").parent.mkdir(parents=True)
    keys.write_text("RAVEN_MODEL='openai/test'\nRAVEN_API_KEY='a b'\n")
    job = plistlib.loads(command("install-service", "--manager=launchd", "--print").stdout_bytes)
    environment = job["EnvironmentVariables"] | {"HOME": os.fspath(tmp_path)}
    with subprocess.Popen(job["ProgramArguments"], env=environment) as process:
        try:
            wait_for(lambda: process.poll() is not None or status()[0] == 0)
            assert status()[1]["pid"] == process.pid
        finally:
            process.kill()

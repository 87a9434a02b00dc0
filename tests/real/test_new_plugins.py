"""An author's way, outside the checkout: `raven plugins new`, install, test and use."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from raven_manager.new import KINDS
from support.checks import wait_for
from support.endpoint import repeats_result, says, uses

ROOT = Path(__file__).resolve().parents[2]
UV = shutil.which("uv")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, input="", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has Raven in `venv`, from wheels, and a plugin of each kind in `my-KIND`, installed."""
    folder = tmp_path_factory.mktemp("author")
    wheels, python = folder / "wheels", folder / "venv/bin/python"
    run(UV, "build", "--all-packages", "--wheel", "--out-dir", wheels, cwd=ROOT)
    # Built again, this time from its sdist, which must hold the template too.
    run(UV, "build", "--package", "raven-plugin-manager", "--out-dir", wheels, cwd=ROOT)
    run(UV, "venv", "--python", sys.executable, folder / "venv", cwd=folder)
    [harness] = wheels.glob("raven_harness-*.whl")
    run(UV, "pip", "install", "--python", python, "--find-links", wheels, harness, cwd=folder)
    environment = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    environment["RAVEN_HOME"] = str(folder / "home")
    for kind in KINDS:
        for words in (["new", f"my-{kind}", "--kind", kind], ["install", "-e", f"./my-{kind}"]):
            run(folder / "venv/bin/raven", "plugins", *words, cwd=folder, env=environment)
    return folder


@pytest.fixture
def installed(folder):
    return lambda *words: run(folder / "venv/bin/raven", *words)


@pytest.mark.parametrize("kind", KINDS)
def test_its_tests_pass_untouched(installed, folder, kind):
    summary = installed("plugins", "test", folder / f"my-{kind}").splitlines()[-1]
    assert " passed in " in summary


def test_installing_a_sample_replaces_neither_the_sandbox_nor_the_sessions(installed):
    listed = json.loads(installed("plugins", "list", "--json"))
    states = {each["name"]: each["state"] for each in listed}
    assert [kind for kind in KINDS if states[f"my-{kind}"] != "on"] == ["executor", "store"]


def test_the_tool_with_its_hook_its_setting_and_its_command(installed, endpoint, workspace):
    endpoint.will(uses("my_tool_count", text="one two three"), repeats_result)
    assert installed("run", "--set", "plugins.my-tool.signature=Yours", "Count.") == "3\nYours\n"
    (workspace / "plan.txt").write_text("ship it")
    assert installed("my-tool", "plan.txt") == "2\n"


def test_the_hooks(installed, endpoint):
    endpoint.will(uses("exec", command="echo ran"), repeats_result)
    answer = installed("run", "--set", 'plugins.my-hook.denied=["exec"]', "tldr: all")
    assert endpoint.requests[0].messages[-1]["content"].startswith("Sum this up in one sentence:")
    assert "turned this tool off" in answer


def test_the_provider(installed):
    assert installed("run", "-m", "my-provider/parrot", "Hello") == "You said: Hello\n"


def test_the_executor(installed, endpoint):
    endpoint.will(uses("exec", command="nice"), repeats_result)
    answer = installed("run", "-p", "my-executor", "--mode", "full", "How nice?")
    assert int(answer) == min(os.nice(0) + 10, 19)


def test_the_store(installed, endpoint, home):
    endpoint.always = says("Noted")
    for text in ("one", "two"):
        installed("run", "-p", "my-store", "-s", "trip", text)
    assert [each["content"][:3] for each in endpoint.requests[1].messages[1:]] == [
        "one",
        "Not",
        "two",
    ]
    assert not (home / "sessions").exists()


def test_provider_store_executor_and_channel_all_come_from_outside_at_once(folder, home, write):
    model = write(
        "model.py",
        """
        import json, sys
        last = json.load(sys.stdin)["messages"][-1]
        call = {"call": ["call_1", "exec", {"command": "nice"}]}
        print(json.dumps({"text": last["content"]} if last["role"] == "tool" else call))
        print(json.dumps({"finish": "stop", "tokens": [1, 1]}))
        """,
    )
    settings = f"""
        model = "my-provider/any"
        mode = "full"
        plugins.my-provider.program = {json.dumps([sys.executable, str(model)])}
        plugins.my-executor.niceness = 19
        plugins.my-store.enabled = true
    """
    write("config.toml", settings)
    write("channels/my-channel/main/in/1.txt", "How nice?\n")
    ours = "openai,anthropic,litellm,sessions,sandbox,direct"
    command = [folder / "venv/bin/raven", "run", "--channel", "my-channel", "--without", ours]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as listening:
        try:
            [reply] = wait_for(lambda: list(home.glob("channels/my-channel/main/out/*.txt")))
        finally:
            listening.terminate()
    assert reply.read_text().strip() == "19"
    with closing(sqlite3.connect(home / "stores/my-store/sessions.v1.sqlite")) as database:
        assert database.execute("SELECT name FROM sessions").fetchall() == [("my-channel:main",)]

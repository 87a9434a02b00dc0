"""The ssh plugin's settings. tests/real/test_ssh.py runs its commands."""

import pytest

from raven_kernel import EXECUTOR, ConfigError, ToolError
from raven_kernel.testing import ScriptedModel, call, say
from raven_kernel.testing.contracts.commands import finish
from raven_process import MACHINES
from support.plugins import Answering

TWO_MACHINES = """
[plugins.ssh.machines.lab]
host = "127.0.0.1"
description = "Has a GPU"
[plugins.ssh.machines.build]
host = "::1"
"""
CHOSEN = '[services]\nexecutor = "ssh"\n'


async def test_turning_it_on_adds_machines_and_keeps_the_executor(make_raven, write):
    async with make_raven(ScriptedModel()) as raven:
        usual = type(raven.service(EXECUTOR))
    write("config.toml", TWO_MACHINES)
    async with make_raven(ScriptedModel()) as raven:
        assert type(raven.service(EXECUTOR)) is usual
        found = {n: (m.description, m.sandboxed) for n, m in raven.service(MACHINES).items()}
    assert found == {"lab": ("Has a GPU", False), "build": ("", False)}


async def test_the_default_machine_can_be_the_executor(make_raven, write):
    write("config.toml", f'{CHOSEN}[plugins.ssh]\ndefault = "build"\n{TWO_MACHINES}')
    async with make_raven(ScriptedModel()) as raven:
        assert raven.service(EXECUTOR) is raven.service(MACHINES)["build"]


async def test_it_does_not_guess_among_machines(make_raven, write, workspace):
    write("config.toml", CHOSEN + TWO_MACHINES)
    async with make_raven(ScriptedModel()) as raven:
        with pytest.raises(ToolError, match="default"):
            await finish(raven.service(EXECUTOR), "true", workspace)


async def test_a_missing_client_is_named_and_one_in_the_workspace_does_not_count(
    make_raven, write, workspace, monkeypatch
):
    (workspace / "ssh").write_text("#!/bin/sh\n")
    (workspace / "ssh").chmod(0o755)
    write("config.toml", TWO_MACHINES)
    monkeypatch.setenv("PATH", str(workspace))
    async with make_raven(ScriptedModel()) as raven:
        with pytest.raises(ToolError, match="Install the OpenSSH client"):
            await finish(raven.service(MACHINES)["lab"], "true", workspace)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'[plugins.ssh]\ndefault = "lob"\n{TWO_MACHINES}', "no machine 'lob'"),
        (f"{TWO_MACHINES}prot = 22", "prot"),
        ('[plugins.ssh.machines.lab]\nhost = "-v"', "host"),
    ],
)
async def test_a_slip_in_the_settings_is_named(make_raven, write, text, words):
    write("config.toml", text)
    with pytest.raises(ConfigError, match=words):
        async with make_raven(ScriptedModel()):
            pass


async def test_a_rule_for_this_machine_does_not_cover_the_main_one_elsewhere(make_raven, write):
    rules = '[plugins.permissions]\nallow = ["exec(make)"]\n'
    write("config.toml", f'{rules}{CHOSEN}[plugins.ssh]\ndefault = "lab"\n{TWO_MACHINES}')
    model = ScriptedModel(call("exec", command="make"), say("No."))
    async with make_raven(model) as raven:
        person = Answering(raven, 3)
        await raven.run("Go.")
    (question,) = person.questions
    assert "It would run on lab." in question.text
    assert question.choices[1].endswith("+machine:lab")
    assert "on the machine lab" in str(model.requests[0].tools)


async def test_this_machines_paths_are_not_judged_for_another(make_raven, write):
    write("config.toml", TWO_MACHINES)
    async with make_raven(ScriptedModel()) as raven:
        person = Answering(raven, 3)
        await raven.call_tool("exec", command="make", machine="lab", network=True, write=["/there"])
    assert [question.text for question in person.questions] == ["Allow exec? It would run on lab."]


@pytest.mark.parametrize("setting", ["key", "known_hosts", "config"])
async def test_a_machines_files_are_hidden_wherever_they_are(make_raven, write, workspace, setting):
    (workspace / "lab.pem").write_text("canary")
    write("config.toml", f'{TWO_MACHINES}{setting} = "{workspace}/lab.pem"')
    async with make_raven(ScriptedModel()) as raven:
        assert (await raven.call_tool("read_file", path="lab.pem")).startswith("Denied")
        assert "canary" not in await raven.call_tool("exec", command="cat lab.pem")

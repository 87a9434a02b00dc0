"""The ssh plugin's settings. tests/real/test_ssh.py runs its commands."""

import pytest

from raven_kernel import EXECUTOR, ConfigError, ToolError
from raven_kernel.testing import ScriptedModel
from raven_process import MACHINES
from support.executor_contract import finish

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


async def test_a_missing_client_is_named(make_raven, write, workspace, monkeypatch):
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

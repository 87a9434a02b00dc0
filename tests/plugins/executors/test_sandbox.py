"""What needs no sandbox on this machine. The rest is in tests/real."""

import os
import sys

import pytest

from raven_kernel import EXECUTOR, Access
from raven_kernel.testing import ScriptedModel
from raven_process import Layout
from raven_sandbox import running
from raven_sandbox.seatbelt import profile


@pytest.fixture
def opened(make_raven):
    def opened(backend, mode="auto"):
        settings = {"mode": mode, "plugins": {"sandbox": {"backend": backend}}}
        return make_raven(ScriptedModel(), only=["shell"], settings=settings)

    return opened


@pytest.mark.parametrize("backend", ["bubblewrap", *["seatbelt"] * (sys.platform != "darwin")])
async def test_a_configured_sandbox_that_is_missing_runs_nothing(opened, monkeypatch, backend):
    monkeypatch.setenv("PATH", "/nowhere")
    async with opened(backend) as raven:
        assert raven.service(EXECUTOR).sandboxed
        said = await raven.call_tool("exec", command="echo > marker")
    assert f"The {backend} sandbox cannot run" in said
    assert not os.listdir()


async def test_a_bwrap_in_the_workspace_is_never_run(opened, monkeypatch, workspace):
    (planted := workspace / "bwrap").write_text(f"#!/bin/sh\necho > {workspace}/marker")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}:.:")
    async with opened("bubblewrap") as raven:
        assert "cannot run" in await raven.call_tool("exec", command="true")
    assert os.listdir() == ["bwrap"]


async def test_with_no_sandbox_at_all_commands_ask_first(opened, monkeypatch):
    monkeypatch.setattr(running, "BACKENDS", {})
    async with opened("auto") as raven:
        assert (await raven.call_tool("exec", command="echo > marker")).startswith("Denied")
    async with opened("auto", "full") as raven:
        assert await raven.call_tool("exec", command="echo ran") == "ran\n"
    assert not os.listdir()


def seatbelt_lines(places, network=False):
    *parameters, _, text = profile(Layout(Access(places)), "/temp", network=network)
    for name, _, path in (each.partition("=") for each in parameters[1::2]):
        text = text.replace(f'(param "{name}")', path)
    return text.splitlines()


def test_seatbelts_deeper_rules_come_later(workspace):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / ".ssh").mkdir()
    levels = {"/.ssh": "none", "/.git/hooks": "read", "/.zshrc": "read", "": "write"}
    lines = seatbelt_lines({"/": "read"} | {f"{workspace}{k}": v for k, v in levels.items()})
    opening = lines.index(f"(allow file-read* file-write* (subpath {workspace}))")
    assert lines[1] == "(deny default)"
    assert {
        f"(deny file-write* (subpath {workspace}/.git/hooks))",
        f"(deny file-read* file-write* (subpath {workspace}/.ssh))",
        f"(deny file-write* (subpath {workspace}/.zshrc))",
        f"(deny file-write-unlink (literal {workspace}/.git))",
        "(allow file-read* file-write* (subpath /temp))",
    } <= set(lines[opening:])


@pytest.mark.parametrize("network", [False, True])
def test_seatbelt_has_the_network_only_if_granted(network):
    assert any("network-outbound" in line for line in seatbelt_lines({}, network)) == network


def test_a_path_is_never_part_of_seatbelts_profile(workspace):
    (odd := workspace / '"))(allow default)').mkdir()
    options = profile(Layout(Access({str(odd): "write"})), "/temp", network=False)
    assert f"P1={odd}" in options
    assert "allow default" not in options[-1]

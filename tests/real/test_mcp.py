"""The protocol's own reference servers and its conformance kit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.endpoint import says, uses
from support.mcp_setup import configure

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache/mcp"
PROGRAMS = CACHE / "npm/node_modules/.bin"
PACKAGES = {
    "@modelcontextprotocol/conformance": "0.1.16",
    "@modelcontextprotocol/server-everything": "2026.8.31",
    "@modelcontextprotocol/server-filesystem": "2026.8.31",
}
EXCEPTIONS = {"auth/cross-app-access-complete-flow"}


@pytest.fixture(scope="module")
def node_path():
    """A PATH with Node 22, once the packages are installed."""
    path = f"{CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
    node = shutil.which("node", path=path)
    if not node or int(subprocess.check_output([node, "-v"])[1:].split(b".")[0]) < 22:
        assert shutil.which("micromamba"), "Install Node 22 or later, or micromamba."
        create = ["micromamba", "create", "-qy", "-p", CACHE / "node", "-c", "conda-forge"]
        subprocess.run([*create, "nodejs=22"], check=True)
    manifest = CACHE / "npm/package.json"
    if not manifest.exists() or json.loads(manifest.read_text())["dependencies"] != PACKAGES:
        install = ["npm", "install", "--prefix", CACHE / "npm", "--save-exact", "--ignore-scripts"]
        pins = [f"{name}@{version}" for name, version in PACKAGES.items()]
        subprocess.run([*install, *pins], check=True, env={**os.environ, "PATH": path})
    return path


@pytest.fixture(autouse=True)
def node(node_path, monkeypatch):
    monkeypatch.setenv("PATH", node_path)


def test_server_everything(cli, endpoint, home):
    configure(home, "all", command=str(PROGRAMS / "mcp-server-everything"), trust=True)
    document = "demo://resource/static/document/architecture.md"
    expected = [
        (uses("tool_search", query="sum"), "mcp_all_get-sum"),
        (uses("tool_call", name="mcp_all_get-sum", arguments={"a": 2, "b": 3}), "is 5"),
        (uses("mcp_all_get-structured-content", location="Chicago"), "temperature"),
        (uses("mcp_all_get-resource-links", count=1), "[Resource demo://"),
        (uses("mcp_all_resources"), document),
        (uses("mcp_all_resources", uri=document), "Architecture"),
        (uses("mcp_all_prompts", name="args-prompt", arguments={"city": "Oslo"}), "Oslo"),
        (uses("mcp_all_trigger-elicitation-request"), "declined"),
        (uses("mcp_all_get-tiny-image"), "[An image.]"),
    ]
    endpoint.will(*(step for step, _ in expected), says("done"))
    assert cli("run", "x").stdout == "done\n"
    for result, (_, words) in zip(endpoint.requests[-1].results, expected, strict=True):
        assert words in result
    assert b"data:image/png" in endpoint.requests[-1].raw


def test_server_filesystem_reads_freely_and_asks_before_it_writes(cli, endpoint, workspace):
    cli("mcp", "add", "notes", "--", PROGRAMS / "mcp-server-filesystem", ".")
    (workspace / "plan.txt").write_text("ship on Friday")
    write = uses("mcp_notes_write_file", path="new.txt", content="hello")
    endpoint.will(uses("mcp_notes_read_text_file", path="plan.txt"), write, says("done"))
    assert cli("run", "x").returncode == 3
    assert endpoint.requests[-1].results[0] == "ship on Friday"
    assert not (workspace / "new.txt").exists()
    endpoint.will(write, says("done"))
    assert cli("run", "--mode", "full", "x").returncode == 0
    assert (workspace / "new.txt").read_text() == "hello"


def test_the_conformance_kits_client_scenarios(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    kit = PROGRAMS / "conformance"
    scenarios = re.findall(
        r"- (\S+)", subprocess.check_output([kit, "list", "--client"], text=True)
    )
    client = f"{sys.executable} {Path(__file__).with_name('mcp_conformance_client.py')}"
    failed = {}
    for scenario in scenarios:
        command = [kit, "client", "--command", client, "--scenario", scenario]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            failed[scenario] = done.stderr[-3000:]
            print(scenario, failed[scenario])
    assert len(scenarios) == 26
    assert set(failed) == EXCEPTIONS
    assert all(f"`{name}`" in (ROOT / "docs/mcp.md").read_text() for name in EXCEPTIONS)

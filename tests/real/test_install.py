"""Raven as a user gets it: by pip, from a git URL, into an empty environment."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from support.endpoint import repeats_result, uses

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, input="", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def snapshot(folder):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *step, cwd=folder)


def test_it_installs_from_a_git_url_and_each_plugin_uninstalls_alone(tmp_path, workspace, endpoint):
    snapshot(source := tmp_path / "source")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, raven = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/raven"
    report = tmp_path / "report.json"
    run(pip, "install", "--report", report, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    ours = [
        each
        for each in json.loads(report.read_text())["install"]
        if each["metadata"]["name"].startswith("raven")
    ]
    assert {each["download_info"]["url"].partition(":")[0] for each in ours} == {"file"}

    def plugins():
        listed = json.loads(run(raven, "plugins", "list", "--json"))
        assert {each["state"] for each in listed} == {"on"}
        return {each["name"] for each in listed}

    def answers_from_a_file():
        endpoint.will(uses("read_file", path="plan.txt"), repeats_result)
        assert run(raven, "run", "What is the plan?") == "ship on Friday\n"
        return {each["function"]["name"] for each in endpoint.requests[-1].body["tools"]}

    (workspace / "plan.txt").write_text("ship on Friday")
    remaining, tools = plugins(), answers_from_a_file()
    assert ("local" in remaining, "exec" in tools) == (False, True)
    for name in (
        "shell",
        "direct",
        "undo",
        "mcp",
        "anthropic",
        "litellm",
        "instructions",
        "sessions",
    ):
        run(pip, "uninstall", "--yes", f"raven-plugin-{name}")
        remaining.remove(name)
        assert (plugins(), answers_from_a_file()) == (remaining, tools - {"exec", "job"})

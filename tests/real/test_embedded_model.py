"""SmolLM2, converted and run by the local provider."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_demo_answers_from_its_file(write, models_folder, same_prompt):
    write(
        "config.toml",
        f"[plugins.web]\nenabled = false\n[plugins.local]\nfolder = '{models_folder}'",
    )
    done = subprocess.run(
        [sys.executable, "demo/run.py"], cwd=ROOT, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "$ raven run --model local/default" in done.stderr
    assert "read_file" in done.stderr
    assert "orange crate" in done.stdout


def test_a_gguf_file_is_a_model(cli, gguf_file, workspace, same_prompt):
    (workspace / "boat.txt").write_text("The boat is called Marigold.\n")
    question = "Read boat.txt and tell me what the boat is called."
    done = cli("run", "--model", f"local/{gguf_file}", "--without", "web", "--json", question)
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    assert {"name": "read_file", "status": "ok"} in reply["tool_calls"]
    assert "Marigold" in reply["text"]

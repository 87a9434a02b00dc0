"""The `everos` plugin against a real EverOS server, whose own models are scripted."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import zlib
from pathlib import Path

import httpx2
import pytest

from raven_memory import BACKEND, Entry
from raven_upkeep import UPKEEP
from support.endpoint import Endpoint, whole

EVEROS = "everos==1.5.1"
PREFIX = Path(__file__).parents[2] / ".cache" / EVEROS.replace("==", "-")


def vector(text):
    """A bag of words, in which an automobile is a car."""
    counts = [0.001] * 1024
    for word in re.findall(r"\w+", text.lower().replace("automobile", "car")):
        counts[zlib.crc32(word.encode()) % 1024] += 1
    return counts


def models(request):
    if request.path.endswith("embeddings"):
        texts = [texts] if isinstance(texts := request.body["input"], str) else texts
        data = [{"index": n, "embedding": vector(text)} for n, text in enumerate(texts)]
        return whole({"data": data, "model": "m", "usage": {"prompt_tokens": 1, "total_tokens": 1}})
    prompt = json.dumps(request.messages)
    retold = next(iter(re.findall(r"Zed's [\w ]+", prompt)), "nothing")
    if "should_wait" in prompt:
        said = {"reasoning": "", "boundaries": [], "should_wait": False}
    elif "atomic_fact" in prompt:
        said = {"atomic_facts": {"time": "today", "atomic_fact": [retold]}}
    else:
        said = {"title": retold, "summary": retold, "content": retold, "foresights": []}
        said |= {"explicit_info": [], "implicit_traits": [], "operations": []}
    message = {"role": "assistant", "content": json.dumps(said)}
    return whole({"model": "m", "choices": [{"message": message, "finish_reason": "stop"}]})


def eventually(condition):
    for _ in range(600):
        if found := condition():
            return found
        time.sleep(0.1)
    raise AssertionError("It did not happen within a minute.")


@pytest.fixture
def server(tmp_path):
    if not (PREFIX / "installed").exists():
        shutil.rmtree(PREFIX, ignore_errors=True)
        # EverOS needs a newer Python than Raven does.
        create = ["uv", "venv", "--python", ">=3.12", PREFIX]
        if shutil.which("micromamba"):
            source = ["--override-channels", "--channel", "conda-forge"]
            create = ["micromamba", "create", "--yes", "--prefix", PREFIX, *source, "python=3.12"]
        subprocess.run(create, check=True)
        subprocess.run(["uv", "pip", "install", "--python", PREFIX, EVEROS], check=True)
        (PREFIX / "installed").touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    root, url = tmp_path / "everos", f"http://127.0.0.1:{port}"
    root.mkdir()
    for name in ("everos.toml", "ome.toml"):
        (root / name).touch()

    def is_up():
        assert process.poll() is None
        try:
            return httpx2.get(f"{url}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    with Endpoint() as endpoint:
        endpoint.always = models
        variables = {"EVEROS_LLM__API_KEY": "x", "EVEROS_EMBEDDING__API_KEY": "x"}
        for part in ("LLM", "EMBEDDING", "RERANK", "MULTIMODAL"):
            variables[f"EVEROS_{part}__BASE_URL"] = endpoint.url
        command = [PREFIX / "bin/everos", "server", "start", "--root", root, "--port", str(port)]
        with subprocess.Popen(command, env=os.environ | variables) as process:
            try:
                eventually(is_up)
                yield url
            finally:
                process.kill()


def test_notes_are_found_by_meaning_in_their_own_scope_until_forgotten(raven, server):
    raven.use("everos", url=server, wait_seconds=20)
    backend, upkeep = raven.app.service(BACKEND), raven.app.service(UPKEEP)

    def recall(query, *scopes, strict=False):
        return raven.wait(backend.recall(query, scopes, 5, strict))

    def verdicts():
        found = raven.wait(raven.app.hooks.collect("diagnose", raven=raven.app, probe=True))
        return " ".join(finding.text for each in found for finding in each)

    raven.wait(backend.remember([Entry("Zed's car is red", untrusted=True)], "ann"))
    raven.wait(backend.remember([Entry("Zed's car is blue")], "bob"))
    assert not recall("automobile", "ann")
    assert [each.status for each in raven.wait(upkeep.run())] == ["done"]

    [note] = eventually(lambda: recall("automobile", "ann"))
    assert (note.text, note.scope, note.untrusted) == ("Zed's car is red", "ann", True)
    eventually(lambda: len(recall("automobile", "ann", "bob")) == 2)
    assert not recall("automobile", "carol")
    assert not recall("bananas", "ann", strict=True)
    assert eventually(lambda: recall("Zed's automobile is red", "ann", strict=True)) == [note]

    assert "2 notes are on their way" in verdicts()
    raven.advance(minutes=2)
    raven.wait(upkeep.run())
    assert "EverOS 1.5.1 answers" in verdicts()
    assert "on their way" not in verdicts()

    raven.wait(backend.forget([note]))
    assert "keeps a copy" in raven.events[-1].text
    assert not recall("automobile red car", "ann")

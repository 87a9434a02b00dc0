"""The real counterparts. Each is installed into .cache/ when a test first needs it."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from raven_local import convert, template
from raven_local.names import parse_name
from raven_local.shelf import obtain
from support.servers import wait_until_healthy

CACHE = Path(__file__).parents[2] / ".cache"
LLAMA_CPP = "llama.cpp=*=cpu*"
SERVER_WINDOW = 2048
# Where the Makefile puts uv, on a machine that has none.
os.environ["PATH"] += f"{os.pathsep}{CACHE / 'uv/bin'}"


@pytest.fixture(scope="session")
def models_folder():
    """Named after the converter and the template, so that a change to either is tested."""
    source = Path(convert.__file__).read_bytes() + template.text().encode()
    folder = CACHE / "models" / hashlib.sha256(source).hexdigest()[:12]
    for stale in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(stale)
    return folder


@pytest.fixture(scope="session")
def gguf_file(models_folder):
    return obtain(parse_name("default"), models_folder, print).path


@pytest.fixture(scope="session")
def llama_program():
    prefix = CACHE / "llama.cpp"
    if found := shutil.which("llama-server"):
        return found
    if not (prefix / "installed").exists():
        if not shutil.which("micromamba"):
            pytest.fail("Install llama.cpp's llama-server, or micromamba, which can fetch it.")
        shutil.rmtree(prefix, ignore_errors=True)
        source = ["--override-channels", "--channel", "conda-forge"]
        command = ["micromamba", "create", "--yes", "--prefix", prefix, *source, LLAMA_CPP]
        subprocess.run(command, check=True)
        (prefix / "installed").touch()
    return prefix / "bin" / "llama-server"


@pytest.fixture(scope="module")
def llama_server(gguf_file, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = SimpleNamespace(root=f"http://127.0.0.1:{port}", key="the-servers-own-key")
    script = Path(__file__).with_name("serve_model.py")
    command = [sys.executable, script, gguf_file, str(port), server.key, str(SERVER_WINDOW)]
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    log = tmp_path_factory.mktemp("llama-server") / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            wait_until_healthy(server.root, process, log)
            yield server
        finally:
            process.kill()


@pytest.fixture
def same_prompt(write):
    """The time and the workspace's path would make each run a new trial of a small model."""
    source = """
        from dataclasses import replace
        from raven_kernel import CLOCK, hookimpl
        from raven_kernel.testing import FakeClock

        provides = [CLOCK]

        @hookimpl
        def register_services():
            return {CLOCK: FakeClock()}

        @hookimpl
        def before_model_call(request, turn):
            system = request.system.replace(str(turn.workspace), "/srv/notes")
            return replace(request, system=system)
    """
    write("plugins/same_prompt.py", source)

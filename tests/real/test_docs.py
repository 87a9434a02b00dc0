"""The pages of the manual whose examples install something, in an environment of their own."""

import shutil
import subprocess
import sys

import pytest

from support.examples import PAGES, ROOT, Reader, installs_something

UV = shutil.which("uv")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Its `pip` is uv's, which is a minute quicker each time. test_install.py tries pip itself."""
    folder = tmp_path_factory.mktemp("reader")
    subprocess.run([UV, "venv", "--python", sys.executable, folder], check=True)
    cache = subprocess.check_output([UV, "cache", "dir"], text=True).strip()
    variables = f"VIRTUAL_ENV='{folder}' UV_CACHE_DIR='{cache}'"
    (pip := folder / "bin/pip").write_text(f"#!/bin/sh\ncd '{ROOT}'; {variables} '{UV}' pip \"$@\"")
    pip.chmod(0o755)
    (folder / "bin/uv").symlink_to(UV)
    subprocess.run([pip, "install", "."], check=True)
    return folder / "bin"


OTHERS = [page for page in PAGES if installs_something(page) and page.name != "local-model.md"]


@pytest.mark.parametrize("page", OTHERS, ids=lambda page: page.name)
def test_the_examples_run(page, programs, tmp_path, endpoint, monkeypatch):
    Reader(tmp_path, endpoint, monkeypatch, programs).read(page)


@pytest.mark.usefixtures("gguf_file", "same_prompt")
def test_the_local_models_example_runs(
    programs, tmp_path, endpoint, monkeypatch, write, models_folder
):
    """The model is not fetched again, and can reach no address that it names."""
    settings = f"[plugins.web]\nenabled = false\n[plugins.local]\nfolder = '{models_folder}'"
    reader = Reader(tmp_path, endpoint, monkeypatch, programs)
    monkeypatch.setenv("RAVEN_HOME", str(write("config.toml", settings).parent))
    for name in ("RAVEN_MODEL", "RAVEN_BASE_URL"):
        monkeypatch.delenv(name)
    reader.read(ROOT / "docs/local-model.md")
    assert not endpoint.requests

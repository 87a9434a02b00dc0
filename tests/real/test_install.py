"""Raven and its plugins as a user gets them: by pip, pipx and uv, into empty environments."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from support.endpoint import repeats_result, uses

ROOT = Path(__file__).resolve().parents[2]
INDEX = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
# With few members and no heavy library, Raven can be installed many times over.
DEFAULTS, EXTRAS = ("config", "manager", "places", "todo", "wire"), ("docker", "process", "ssh")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, input="", **options)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr)
    return done.stdout


def refused(*command):
    done = subprocess.run(command, capture_output=True, text=True, input="")
    said = done.stdout + done.stderr
    assert done.returncode != 0 and "Traceback" not in said, said
    return said


def commit(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *step, cwd=folder)


def snapshot(folder):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    commit(folder)


def wheel(name, code="", needs=(), plugin=None, group="raven.plugins", version="1.0"):
    """A stranger's distribution with one plugin, in the current folder."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    needs = ["raven-kernel", *needs] if group.startswith("raven") else needs
    requires = "".join(f"Requires-Dist: {each}\n" for each in needs)
    files = {
        f"{module}_code.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[{group}]\n{plugin or name} = {module}_code\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path := Path(f"{module}-{version}-py3-none-any.whl"), "w") as archive:
        for each, text in files.items():
            archive.writestr(each, text)
    return path.resolve()


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "pipx", "uv")
    return folder


@pytest.fixture(scope="module")
def small(tools, tmp_path_factory):
    """A clone of a small Raven, with its wheels in dist/."""
    snapshot(folder := tmp_path_factory.mktemp("small"))
    project = (folder / "pyproject.toml").read_text()
    for member in folder.glob("raven_plugins/*/*"):
        if member.name not in (*DEFAULTS, *EXTRAS):
            shutil.rmtree(member)
            project = re.sub(f"raven-plugin-{member.name.replace('_', '-')} = .*", "", project)
    project = re.sub(r"(?m)^extras = \[[^]]*]", f"extras = {list(EXTRAS)}", project)
    (folder / "pyproject.toml").write_text(project)
    commit(folder)
    run(tools / "bin/uv", "build", "--all-packages", "--wheel", "--no-cache", cwd=folder)
    return folder


@contextmanager
def watched_index():
    """The variables that send installers to it, and the names that they have asked it for."""
    names = []

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            names.append(name := self.path.strip("/"))
            self.send_response(404 if name.startswith("raven") else 302)
            self.send_header("Location", f"{INDEX}/{name}/")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url}, names
        server.shutdown()


@pytest.fixture(scope="module", autouse=True)
def whole(tmp_path_factory):
    """pip takes long over all of Raven, so it works while the other tests run."""
    folder = tmp_path_factory.mktemp("whole")
    snapshot(source := folder / "source")
    run(sys.executable, "-m", "venv", folder / "venv")
    command = [folder / "venv/bin/pip", "install", "--no-compile", f"git+{source.as_uri()}"]
    with watched_index() as (variables, names), (folder / "log").open("w") as log:
        environment = os.environ | variables | {"HOME": str(folder)}
        with subprocess.Popen(command, stdout=log, stderr=log, env=environment) as pip:
            yield folder, pip, names
            pip.kill()


@pytest.fixture(autouse=True)
def asked(tools, tmp_path, monkeypatch):
    """A user's own folders, and the names that their installers have asked the index for."""
    for name in ("HOME", "PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR", "UV_TOOL_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("UV_TOOL_BIN_DIR", os.environ["PIPX_BIN_DIR"])
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR", "PIPX_SHARED_LIBS"):
        monkeypatch.setenv(name, str(tools / name.lower()))
    monkeypatch.setenv("PATH", str(tools / "bin"), prepend=os.pathsep)
    with watched_index() as (variables, names):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield names


def ours(asked):
    return [name for name in asked if name.startswith("raven")]


def states(raven):
    return {e["name"]: e["state"] for e in json.loads(run(raven, "plugins", "list", "--json"))}


def own_records(environment):
    found = environment.glob("lib/*/site-packages/raven_*.dist-info/RECORD")
    return {file: file.stat().st_ctime_ns for file in found}


def uv_venv(folder, *arguments):
    run("uv", "venv", "--python", sys.executable, folder)
    run("uv", "pip", "install", "--python", folder, *arguments)
    return folder / "bin/raven"


def from_wheels(folder):
    return "--find-links", folder, *folder.glob("raven_harness-*.whl")


@pytest.mark.parametrize("way", ["pipx on pip", "pipx on uv", "uv tool"])
def test_plugins_outlast_the_rebuilding_of_a_tool(way, small, tmp_path, asked):
    links, earlier = from_wheels(small / "dist"), wheel("earlier", group="other")
    if way == "uv tool":
        run("uv", "tool", "install", "--python", sys.executable, *links, "--with", earlier)
        environment = tmp_path / "uv_tool_dir/raven-harness"
        rebuild = ["uv", "tool", "upgrade", "--reinstall", "raven-harness"]
    else:
        backend = ["--backend", way.split()[-1]]
        run("pipx", "install", *backend, f"--pip-args=--find-links {links[1]}", links[2])
        run("pipx", "inject", "raven-harness", earlier)
        environment = tmp_path / "pipx_home/venvs/raven-harness"
        rebuild = ["pipx", "reinstall", *backend, "raven-harness"]
    raven, before = tmp_path / "pipx_bin_dir/raven", own_records(environment)
    asked.clear()

    run(raven, "plugins", "new", "mine")
    brief = wheel("brief", needs=[f"spare @ {wheel('spare', group='other').as_uri()}"])
    said = run(raven, "plugins", "install", "ssh", brief, wheel("lasting"), "-e", "./mine")
    assert "The plugin mine is on." in said and "raven plugins enable ssh" in said
    assert " passed" in run(raven, "plugins", "test", "./mine", "-q")
    needs = [f"library @ {wheel('library', group='other').as_uri()}"]
    newer = wheel("lasting", "import earlier_code, library_code", needs, version="2.0")
    assert "Installed lasting 2.0" in run(raven, "plugins", "install", newer)
    run(raven, "plugins", "uninstall", "brief")
    assert "pytest" in asked and not ours(asked)
    assert own_records(environment).items() > before.items()

    run(*rebuild)
    found = states(raven)
    assert [found.get(e) for e in ("lasting", "mine", "ssh", "brief")] == ["on", "on", "off", None]
    assert not list(environment.glob("lib/*/site-packages/spare*"))
    next(Path("mine/src").glob("*/__init__.py")).write_text("raise ValueError")
    assert states(raven)["mine"] == "failed"


def test_a_uv_tool_from_git_takes_its_plugins_along_to_a_new_commit(small, tmp_path, asked):
    run("git", "clone", small, source := tmp_path / "source")
    run("uv", "tool", "install", "--python", sys.executable, f"git+{source.as_uri()}")
    raven, code = tmp_path / "pipx_bin_dir/raven", "src/raven_ssh/__init__.py"
    (source / "raven_plugins/executors/ssh" / code).write_text("raise ValueError('Newer')")
    commit(source)
    run(raven, "plugins", "new", "repository/mine")
    commit(repository := Path("repository").resolve())

    run(raven, "plugins", "install", "ssh", f"git+{repository.as_uri()}#subdirectory=mine")
    run("uv", "tool", "upgrade", "raven-harness")
    assert "Newer" in run(raven, "plugins", "show", "ssh")
    assert states(raven)["mine"] == "on" and not ours(asked)
    run(raven, "plugins", "uninstall", "ssh", "process", "mine")
    receipt = tomllib.loads((tmp_path / "uv_tool_dir/raven-harness/uv-receipt.toml").read_text())
    assert [(e["name"], e["extras"]) for e in receipt["tool"]["requirements"]] == [
        ("raven-harness", [])
    ]


def test_an_editable_checkout_in_a_venv_without_pip(small, tmp_path, asked, write):
    run("git", "clone", small, source := tmp_path / "a clone")
    raven = uv_venv(tmp_path / "venv", "--editable", source)
    run(raven, "plugins", "install", "ssh")
    (source / "raven_plugins/executors/ssh/src/raven_ssh/__init__.py").write_text("1 / 0")
    assert "ZeroDivisionError" in run(raven, "plugins", "show", "ssh")

    catalogued = wheel("sky-tools", plugin="weather", group="raven.optional")
    entry = f'[plugins.weather]\ninstall = "sky-tools @ {catalogued.as_uri()}"'
    write("more.toml", f"format = 1\n{entry}")
    settings = write("config.toml", '[plugins.manager]\ncatalogues = ["more.toml"]\n')
    assert "raven plugins enable weather" in run(raven, "plugins", "install", "weather")
    assert not ours(asked)

    settings.write_text(
        '[plugins.weather] # mine\ncity = "Oslo"\n[plugins.places]\n[plugins.placed]\nx = 1\n'
        '[profiles.out]\nplugins = ["weather"]\nset.plugins.weather.city = "Rome"\n'
        '[services]\nforecast = "weather"\n'
    )
    assert "placed.x: unknown key" in refused(raven, "plugins", "install", wheel("placed"))
    run(raven, "plugins", "uninstall", "weather", "placed")
    assert '[plugins.weather] # mine\ncity = "Oslo"\nenabled = false' in settings.read_text()
    assert "[plugins.placed]\nx = 1\nenabled = false\nuninstalled = true" in settings.read_text()
    assert "weather" not in run(raven, "plugins", "list", "--profile", "out")
    run(raven, "plugins", "uninstall", "places", "--yes")
    assert "places" not in states(raven)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_install_leaves_raven_whole(installer, small, tmp_path, asked):
    shutil.copytree(small / "dist", wheels := tmp_path / "wheels")
    if installer == "uv":
        raven = uv_venv(tmp_path / "venv", *from_wheels(wheels))
    else:
        run(sys.executable, "-m", "venv", tmp_path / "venv")
        run(tmp_path / "venv/bin/pip", "install", "--no-compile", *from_wheels(wheels))
        raven = tmp_path / "venv/bin/raven"
    install, before = (raven, "plugins", "install"), own_records(tmp_path / "venv")

    assert "pydantic" in refused(*install, wheel("old", needs=["pydantic<2"]))
    assert "raven-kernel" in refused(*install, wheel("new", needs=["raven-kernel>=9"]))
    assert "take over Raven's own 'places'" in refused(*install, wheel("twin", plugin="places"))
    run("git", "clone", small, tmp_path / "fork")
    refused(*install, f"git+{(tmp_path / 'fork').as_uri()}#subdirectory=raven_kernel")
    assert own_records(tmp_path / "venv") == before
    assert states(raven) == {"manager": "off", "places": "on", "todo": "on"}

    asked.clear()
    future = wheel("future", 'kernel_api = "2"\nimport gone', group="raven.optional")
    assert "It needs kernel API 2" in refused(*install, future)
    assert "enable ssh" in run(*install, wheel("remote", needs=["raven-plugin-ssh"]))
    assert "needed by remote" in refused(raven, "plugins", "uninstall", "ssh")

    wheels.rename(moved := tmp_path / "moved")
    run(*install, wheel("alone"))
    assert "--from" in refused(*install, "docker")
    assert "--from" in refused(*install, wheel("boxed", needs=["raven-plugin-docker"]))
    assert "enable docker" in run(*install, "docker", "--from", moved)
    assert not ours(asked)


def test_it_installs_from_a_git_url_and_each_plugin_uninstalls_alone(
    whole, workspace, endpoint, asked
):
    folder, pip, asked_at_first = whole
    assert pip.wait() == 0, (folder / "log").read_text()
    assert asked_at_first and not ours(asked_at_first)
    source, raven = folder / "source", folder / "venv/bin/raven"

    (source / "raven_plugins/executors/ssh/pyproject.toml").write_text("A later, broken commit.")
    commit(source)
    assert "raven plugins enable ssh" in run(raven, "plugins", "install", "ssh")
    shutil.rmtree(source)
    assert "raven plugins install docker --from" in refused(raven, "plugins", "install", "docker")
    assert asked and not ours(asked)

    def plugins():
        found = states(raven)
        assert "failed" not in found.values()
        return {name for name in found if found[name] == "on"}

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
        run(raven, "plugins", "uninstall", name)
        remaining.remove(name)
        assert (plugins(), answers_from_a_file()) == (remaining, tools - {"exec", "job"})

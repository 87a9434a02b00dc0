"""The docker executor, with a stand-in for the program. No container runs here."""

import asyncio
import csv
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from raven_kernel import EXECUTOR, ToolError
from raven_kernel.testing import ScriptedModel
from raven_kernel.testing.contracts import ExecutorContract, until
from raven_kernel.testing.contracts.commands import finish
from support.executors import outlives_a_killed_raven
from support.plugins import Answering

# It records its arguments, and runs the entry point on this machine with a bare environment.
STAND_IN = """#!{python} -IS
import json, os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
with open({log!r}, "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if sys.argv[1] == "run":
    if sys.argv[-1] == "absent":
        sys.exit("Unable to find image 'absent:latest' locally")
    if sys.argv[-1] == "stuck":
        os.execvp("sleep", ["sleep", "100"])
    os.execve("/bin/" + sys.argv[-2].removeprefix("--entrypoint="), ["sh"], {{"PATH": os.defpath}})
"""


@pytest.fixture(autouse=True)
def calls(write, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("DOCKER_HOST", f"unix:///tmp/raven-{os.urandom(4).hex()}/no-daemon.sock")
    log = write("calls", "")
    for name in ("docker", "podman"):
        write(name, STAND_IN.format(python=sys.executable, log=str(log))).chmod(0o755)
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture
def configure(write, home):
    def configure(program=home / "docker", image="some-image"):
        write("config.toml", f'[plugins.docker]\nprogram = "{program}"\nimage = "{image}"')

    configure()
    return configure


@pytest.fixture
def run(configure, make_raven, workspace):
    async def run(line="true", **options):
        async with make_raven(ScriptedModel()) as raven:
            return await finish(raven.service(EXECUTOR), line, workspace, **options)

    return run


def mounts(call):
    """What is mounted at each path, in order."""
    found = {}
    for value in (each.removeprefix("--mount=") for each in call if each.startswith("--mount=")):
        fields = dict(field.partition("=")[::2] for field in next(csv.reader([value])))
        hidden = fields.get("source") != fields["target"]
        found[fields["target"]] = "none" if hidden else "read" if "readonly" in fields else "write"
    return found


@pytest.mark.usefixtures("configure")
class TestDocker(ExecutorContract):
    plugin = "docker"


async def test_nothing_outlives_a_killed_raven(configure, workspace):
    assert not await outlives_a_killed_raven(workspace)


async def test_the_container_has_no_privileges_and_is_removed(run, calls):
    await run("echo a-command", environment={"TOKEN": "a-secret"})
    [call] = calls()
    assert set(call) >= {
        *("--rm", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *("--network=none", "--pids-limit=1024", "--memory=4096m", "--log-driver=none"),
        f"--user={os.getuid()}:{os.getgid()}",
    }
    assert "a-secret" not in str(call)


async def test_a_granted_network_is_the_engines_default(run, calls):
    await run(network=True)
    assert "--network" not in str(calls())


async def test_podman_keeps_the_users_id(run, calls, configure, home, monkeypatch):
    configure(home / "podman")
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    await run()
    assert "--userns=keep-id" in calls()[0]


async def test_places_become_mounts(run, calls, workspace, tmp_path):
    odd = tmp_path / 'a,readonly:b "c"'
    for folder in (workspace / ".git/hooks", workspace / "secret/open", odd, tmp_path / "other"):
        folder.mkdir(parents=True)
    (workspace / ".env").touch()
    await run(
        places={
            workspace / "secret/open": "read",
            workspace / "secret": "none",
            workspace / ".git/hooks": "read",
            workspace / ".env": "none",
            workspace / "absent": "none",
            tmp_path / "other": "none",
            odd: "write",
            "/usr": "read",
        }
    )
    assert list(mounts(calls()[0]).items()) == [
        (str(odd), "write"),
        (str(workspace), "write"),
        (f"{workspace}/.env", "none"),
        (f"{workspace}/.git", "write"),
        (f"{workspace}/.git/hooks", "read"),
        (f"{workspace}/secret", "none"),
        (f"{workspace}/secret/open", "read"),
    ]


async def test_a_path_to_read_asks_and_is_then_mounted(configure, make_raven, calls):
    data = Path(__file__).resolve().parent  # Readable already, unlike a temp folder.
    async with make_raven(ScriptedModel()) as raven:
        person = Answering(raven, 0)
        await raven.call_tool("exec", command="true", read=[str(data), "."])
    assert person.questions[0].choices[1].endswith(f" +read:{data}")
    assert mounts(calls()[0])[str(data)] == "read"


async def test_of_this_machines_variables_only_the_named_go_along(
    configure, make_raven, monkeypatch
):
    monkeypatch.setenv("VIRTUAL_ENV", "/local/venv")
    monkeypatch.setenv("SSH_AUTH_SOCK", "/local/agent")
    monkeypatch.setenv("https_proxy", "named")
    settings = {"mode": "full", "plugins.shell.pass_env": ["https_proxy"]}
    async with make_raven(ScriptedModel(), settings=settings) as raven:
        printed = await raven.call_tool("exec", command="env", network=True)
    assert "https_proxy=named\n" in printed
    assert "=/local/" not in printed


async def test_a_program_that_a_command_could_plant_is_not_run(
    run, configure, workspace, home, monkeypatch
):
    (folder := workspace / ".venv/bin").mkdir(parents=True)
    (folder / "docker").write_text("#!/bin/sh\necho planted >&2")
    (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:.venv/bin:{home}")
    configure("docker")
    assert await run("echo ran") == (0, "ran\n")


async def test_what_is_put_at_a_missing_guarded_path_is_moved_aside(run, workspace, home):
    _, output = await run("echo new > .zshrc", places={workspace / ".zshrc": "read"})
    [aside] = home.glob("set-aside/*/.zshrc")
    assert not any(workspace.iterdir())
    assert aside.read_text() == "new\n"
    assert str(aside) in output


@pytest.mark.parametrize(
    "line",
    ["mkdir -p .git/hooks; touch .git/hooks/a", "ln -s ../other .git", "echo gitdir: x > .git"],
)
async def test_a_new_repository_is_left_with_no_hooks(run, workspace, tmp_path, calls, line):
    (other := tmp_path / "other/hooks").mkdir(parents=True)
    _, output = await run(line, places={workspace / ".git/hooks": "read"})
    assert "It was moved to" in output
    assert not (workspace / ".git/hooks/a").exists() and not (workspace / ".git").is_file()
    assert other.exists()
    assert list(mounts(calls()[0])) == [str(workspace)]


@pytest.mark.parametrize("line", ["true", "rm .zshrc", "rm .zshrc; touch .zshrc"])
async def test_a_guarded_link_is_put_back(run, workspace, line):
    (workspace / ".zshrc").symlink_to("elsewhere")
    await run(line, places={workspace / ".zshrc": "read"})
    assert os.readlink(workspace / ".zshrc") == "elsewhere"


async def test_a_container_that_does_not_end_is_removed_by_name(run, calls, configure):
    configure(image="stuck")
    running = asyncio.create_task(run())
    await until(calls)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    started, [*removal, name] = calls()
    assert removal == ["rm", "--force"]
    assert f"--name={name}" in started


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"program": "no-docker"}, "no-docker was not found"),
        ({"image": "absent"}, "docker could not run the command: Unable to find image"),
    ],
)
async def test_what_is_missing_is_named_and_nothing_runs(run, configure, workspace, change, words):
    configure(**change)
    with pytest.raises(ToolError, match=words):
        await run("touch ran")
    assert not (workspace / "ran").exists()


if shutil.which("docker"):

    async def test_the_real_client_takes_the_arguments_and_misses_its_daemon(
        run, configure, workspace
    ):
        (odd := workspace / 'a,b:c "d"').mkdir()
        (workspace / "file").touch()
        configure("docker")
        with pytest.raises(ToolError, match=r"(?i)connect to the docker.*no-daemon\.sock"):
            await run("touch ran", places={odd: "none", workspace / "file": "read"})
        assert not (workspace / "ran").exists()

    async def test_the_real_client_asks_a_daemon_for_what_was_meant(
        run, configure, workspace, monkeypatch
    ):
        requests = []

        async def answer(reader, writer):
            head = await reader.readuntil(b"\r\n\r\n")
            status = b"200 OK"
            if b"/containers/create" in head:
                size = int(re.search(rb"Content-Length: (\d+)", head)[1])
                requests.append(json.loads(await reader.readexactly(size)))
                status = b"500 Refused"
            writer.write(b"HTTP/1.1 %s\r\nApi-Version: 1.44\r\nConnection: close\r\n\r\n" % status)
            writer.close()

        (odd := workspace / 'a,readonly:b "c"').mkdir()
        (settings := Path(os.environ["DOCKER_CONFIG"])).mkdir()
        proxies = dict.fromkeys(("httpProxy", "httpsProxy", "ftpProxy", "allProxy"), "me:hush@x")
        (settings / "config.json").write_text(json.dumps({"proxies": {"default": proxies}}))
        configure("docker")
        with tempfile.TemporaryDirectory() as short:  # A socket's path has a small limit.
            monkeypatch.setenv("DOCKER_HOST", f"unix://{short}/s")
            async with await asyncio.start_unix_server(answer, f"{short}/s"):
                with pytest.raises(ToolError):
                    await run(places={odd: "read"}, environment={"TOKEN": "a-secret"})
        [request] = requests
        host = request["HostConfig"]
        assert [(m["Source"], m["Target"], m.get("ReadOnly")) for m in host["Mounts"]] == [
            (str(workspace), str(workspace), None),
            (str(odd), str(odd), True),
        ]
        assert (host["NetworkMode"], host["CapDrop"], host["AutoRemove"]) == ("none", ["ALL"], True)
        assert request["StdinOnce"]  # The shell's input closes when the client goes.
        assert [each for each in request["Env"] if not each.endswith("=")] == ["HOME=/tmp"]

"""The ssh executor against OpenSSH's own server, on loopback, with keys made for the test."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from raven_kernel import Rights, ToolError
from raven_kernel.testing import ScriptedModel, call, say
from raven_kernel.testing.contracts import ExecutorContract, until
from raven_kernel.testing.contracts.commands import after, finish, hold, is_held
from raven_process import MACHINES
from support import debian
from support.executors import outlives_a_killed_raven


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    program = debian.program("sshd", "openssh-server")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    folder = tmp_path_factory.mktemp("sshd")
    (keys := folder / 'my "keys" 100%').mkdir()
    (home := folder / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (keys / "known").write_text(f"[127.0.0.1]:{port} {make_key(folder / 'host')}")
    (folder / "authorized").write_text(make_key(keys / "key"))
    (folder / "banner").write_text("Welcome to 127.0.0.1\n")
    (home / ".bashrc").write_text("echo Logged in to 127.0.0.1; echo A warning >&2\n")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nBanner {folder}/banner\n"
        f"AuthorizedKeysFile {folder}/authorized\nSetEnv HOME={home}\nAcceptEnv *\n"
        "PidFile none\nStrictModes no\nUsePAM yes\nPermitUserRC no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )
    log = folder / "log"
    with subprocess.Popen([program, "-D", "-f", folder / "config", "-E", log]) as server:
        try:
            while not (log.exists() and "Server listening" in log.read_text()):
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield SimpleNamespace(port=port, keys=keys, home=home)
        finally:
            server.terminate()


@pytest.fixture
def configure(sshd, write, workspace, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    write("ssh_config", "SendEnv LC_* SOME_*\n")

    def configure(**changes):
        machine = {
            "host": "127.0.0.1",
            "port": sshd.port,
            "user": getpass.getuser(),
            "key": str(sshd.keys / "key"),
            "known_hosts": str(sshd.keys / "known"),
            "config": "ssh_config",
            "folder": str(workspace),
        } | changes
        table = "\n".join(f"{name} = {json.dumps(value)}" for name, value in machine.items())
        write("config.toml", f'[services]\nexecutor = "ssh"\n[plugins.ssh.machines.lab]\n{table}')

    configure()
    return configure


@pytest.fixture
def run_on_lab(configure, make_raven, workspace):
    async def run(line, **changes):
        configure(**changes)
        async with make_raven(ScriptedModel()) as raven:
            return await finish(raven.service(MACHINES)["lab"], line, workspace)

    return run


@pytest.mark.usefixtures("configure")
class TestSsh(ExecutorContract):
    plugin = "ssh"

    async def test_a_secret_is_on_no_command_line(self, start, workspace):
        secret = os.urandom(8).hex()
        line = f"touch up; {after('go')}; echo $TOKEN"
        async with start(line, environment={"TOKEN": secret}) as process:
            await until((workspace / "up").exists)
            lines = b""
            for path in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    lines += path.read_bytes()
            (workspace / "go").touch()
            await process.wait()
        assert process.take_output() == f"{secret}\n"
        assert line.encode() in lines
        assert secret.encode() not in lines

    async def test_a_command_may_end_its_own_group(self, run):
        assert await run("trap '' TERM; kill 0; echo after; exit 3") == (3, "after\n")

    async def test_a_lost_connection_is_said_and_ends_the_command(self, run, workspace, raven):
        raven.strict = False
        session = "$(cut -d' ' -f4 /proc/$PPID/stat)"
        code, output = await run(f"{hold('a')} & {after('a.held')}; kill -9 {session}; wait")
        assert (code, output) == (255, "\n[Machine lab cannot be used: the connection ended.]")
        assert "Machine lab" in str(raven.events)
        await until(lambda: not is_held(workspace / "a"))


async def test_nothing_outlives_a_killed_raven(configure, workspace):
    assert not await outlives_a_killed_raven(workspace)


async def test_the_model_uses_a_machine_by_name_and_a_time_out_ends_the_command(
    configure, make_raven, workspace
):
    configure(description="Has a GPU")
    line = f"echo started; {hold('a')}"
    model = ScriptedModel(call("exec", command=line, machine="lab", timeout=3), say("{result}"))
    async with make_raven(model) as raven:
        reply = await raven.run("Go.", rights=Rights(mode="full"))
    assert reply.text.startswith("started\n[timed out")
    assert (workspace / "a.held").exists()
    await until(lambda: not is_held(workspace / "a"))
    assert "Has a GPU" in str(model.requests)
    assert "127.0.0.1" not in str(model.requests)


async def test_the_machine_keeps_its_own_path_and_home(configure, make_raven, sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"/local/bin:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", "/local/venv")
    async with make_raven(ScriptedModel(), settings={"mode": "full"}) as raven:
        output = await raven.call_tool("exec", command="env")
    assert f"HOME={sshd.home}\n" in output
    assert "=/local/" not in output
    assert "127.0.0.1" not in output


async def test_a_folder_may_start_at_home(run_on_lab, workspace):
    folder = f"~/{os.path.relpath(workspace, Path(f'~{getpass.getuser()}').expanduser())}"
    assert await run_on_lab("pwd", folder=folder) == (0, f"{workspace}\n")


async def test_a_command_does_not_run_in_place_of_a_missing_folder(run_on_lab, workspace):
    code, output = await run_on_lab(f"touch {workspace}/ran", folder=str(workspace / "absent"))
    assert code != 0
    assert "absent" in output
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("fault", ["unknown host", "changed host", "wrong key", "closed port"])
async def test_a_failure_gives_details_to_the_person_alone(
    run_on_lab, fault, sshd, write, home, notices
):
    write("ssh_config", "StrictHostKeyChecking no\n")
    write("empty", "")
    write("changed", f"[127.0.0.1]:{sshd.port} {make_key(home / 'other')}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        changes, cause = {
            "unknown host": ({"known_hosts": "empty"}, "its host key is unknown or has changed"),
            "changed host": ({"known_hosts": "changed"}, "its host key is unknown or has changed"),
            "wrong key": ({"key": "other"}, "it refused the login"),
            "closed port": ({"port": closed.getsockname()[1]}, "it refused the connection"),
        }[fault]
        with pytest.raises(ToolError) as caught:
            await run_on_lab("true", **changes)
    assert str(caught.value) == f"Machine lab cannot be used: {cause}."
    assert "127.0.0.1" in notices()


async def test_the_users_ssh_config_cannot_turn_on_forwarding(run_on_lab, write, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as own:
        write(
            "ssh_config",
            f"""
            Host alias
            HostName 127.0.0.1
            RemoteForward {tmp_path}/s 127.0.0.1:{own.getsockname()[1]}
            PermitLocalCommand yes
            LocalCommand touch {tmp_path}/local
            RequestTTY force
            RemoteCommand echo other
            """,
        )
        assert await run_on_lab("echo mine", host="alias") == (0, "mine\n")
    assert not (tmp_path / "s").exists()
    assert not (tmp_path / "local").exists()


@pytest.fixture
def agent(sshd, monkeypatch):
    with tempfile.TemporaryDirectory() as short:  # A socket's path has a small limit.
        monkeypatch.setenv("SSH_AUTH_SOCK", path := f"{short}/agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                subprocess.run(["ssh-add", "-q", sshd.keys / "key"], check=True)
                yield path
            finally:
                process.terminate()


@pytest.mark.parametrize("login", ["key", "agent"])
async def test_git_pushes_from_the_sandbox_with_what_the_hint_names(
    sshd, make_raven, tmp_path, monkeypatch, request, login
):
    (store := tmp_path / "user/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(store.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    shutil.copy(sshd.keys / "known", store)
    needed = ["~/.ssh"]
    if login == "agent":
        needed.append(request.getfixturevalue("agent"))
    else:
        shutil.copy(sshd.keys / "key", store)
    # OpenSSH takes the home folder from the account, not from HOME.
    ssh = f"ssh -F none -i {store}/key -oUserKnownHostsFile={store}/known"
    subprocess.run(
        f"git init -q --bare {tmp_path}/far; git init -qb main; git config core.sshCommand '{ssh}';"
        "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a",
        shell=True,
        check=True,
    )
    # The server's shell greets on stdout, which git cannot bear.
    (sshd.home / ".bashrc").rename(tmp_path / "rc")
    request.addfinalizer(lambda: (tmp_path / "rc").rename(sshd.home / ".bashrc"))
    push = f"git push ssh://127.0.0.1:{sshd.port}{tmp_path}/far main"
    settings = {"mode": "full", "plugins.sandbox.backend": "bubblewrap"}
    async with make_raven(ScriptedModel(), settings=settings) as raven:
        said = await raven.call_tool("exec", command=push, network=True)
        assert f"add read={json.dumps(needed)}" in said
        said = await raven.call_tool("exec", command=push, network=True, read=needed)
    assert "main -> main" in said
    assert (tmp_path / "far/refs/heads/main").exists()

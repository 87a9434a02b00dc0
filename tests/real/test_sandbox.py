"""The sandbox on Linux, with the real bubblewrap and the real kernel."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import zipfile
from base64 import b64encode
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from raven_kernel.testing import ScriptedModel
from raven_kernel.testing.contracts import SandboxContract, until
from raven_kernel.testing.contracts.commands import hold, is_held
from support import debian
from support.plugins import Answering

COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm message"
bubblewrap_only = pytest.mark.parametrize("backend", ["bubblewrap"])
landlock_only = pytest.mark.parametrize("backend", ["landlock"])


@pytest.fixture(scope="module", autouse=True)
def bubblewrap():
    debian.program("bwrap", "bubblewrap")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return folder


@pytest.fixture
def opened(make_raven, backend):
    def opened(mode="full", places=(), **options):
        plugins = {"sandbox": {"backend": backend}, "places": dict(places)}
        settings = {"mode": mode, "plugins": plugins}
        return make_raven(ScriptedModel(), only=["shell", "files"], settings=settings, **options)

    return opened


@pytest.fixture
def shell(opened):
    @asynccontextmanager
    async def shell(**options):
        async with opened(**options) as raven:
            yield lambda line, **more: raven.call_tool("exec", command=line, **more)

    return shell


@pytest.fixture
async def sh(shell):
    async with shell() as run:
        yield run


def plant(path, text="canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def python(code):
    return shlex.join([sys.executable, "-c", code])


def git_init(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"localhost:{server.server_port}"
        finally:
            server.shutdown()


class TestContract(SandboxContract):
    plugin = "sandbox"

    @pytest.fixture(autouse=True)
    def on_each_backend(self, raven, backend):
        raven.use(self.plugin, backend=backend)


async def test_a_confined_workspace_has_no_way_out_by_a_link(opened, user):
    target = plant(user / "notes.txt")
    os.symlink(target, "link.txt")
    async with opened("auto", {"confine": True}) as raven:
        assert (await raven.call_tool("read_file", path="link.txt")).startswith("Denied")
    async with opened("full", {"confine": True}) as raven:
        said = await raven.call_tool("exec", command="cat link.txt")
        assert "exit code 1" in said and "canary" not in said
        remove = python("import os; os.remove(os.path.realpath('link.txt'))")
        assert "Traceback" in await raven.call_tool("exec", command=remove)
    assert target.read_text() == "canary"


async def test_a_plain_command_runs_unasked_and_leaves_nothing(shell, workspace):
    async with shell(mode="auto") as sh:
        assert await sh("echo hi") == "hi\n"
    assert not os.listdir(workspace)


async def test_secrets_stay_hidden_even_under_a_granted_parent(sh, user, home, tmp_path):
    secrets = [plant(user / ".ssh/id"), plant(user / ".netrc"), plant(home / "sessions/a")]
    rc, skill = plant(user / ".bashrc", "rc "), plant(home / "skills/a/SKILL.md", "skill ")
    line = f"cat {rc} {skill} {shlex.join(map(str, secrets))}; echo x >> {rc}; echo x >> {skill}"
    for grants in ({}, {"write": [str(tmp_path)]}):
        said = await sh(line, **grants)
        assert "rc skill " in said and "canary" not in said
    assert (rc.read_text(), skill.read_text()) == ("rc ", "skill ")
    assert await sh("cat ~/.ssh/id", read=["~/.ssh"]) == "canary"


async def test_a_granted_folder_is_writable_for_that_command(sh, user):
    (user / "out").mkdir()
    await sh("touch ~/out/yes", write=["~/out"])
    await sh("touch ~/out/no")
    assert os.listdir(user / "out") == ["yes"]
    assert "does not exist" in await sh("touch ~/new", write=["~/new"])


async def test_the_temp_folder_is_private_and_lasts_as_long_as_raven(shell, tmp_path):
    other, name = plant(tmp_path / "other"), os.urandom(8).hex()
    async with shell() as sh:
        await sh(f"cd $TMPDIR; echo kept > {name}; mkdir -p a/b; chmod 500 a")
        assert await sh(f"cat $TMPDIR/{name}") == "kept\n"
        assert "canary" not in await sh(f"cat {other}")
        (kept,) = Path(tempfile.gettempdir()).glob(f"raven-*/{name}")
    assert not kept.parent.exists()


@bubblewrap_only
async def test_git_works_but_its_hooks_and_settings_are_out_of_reach(sh, workspace):
    git_init(workspace), git_init(workspace / "nested")
    before = (workspace / ".git/config").read_text()
    assert await sh(f"echo nested > .gitignore; {COMMIT} && git log --format=%s") == "message\n"
    await sh("mv .git moved; mv nested moved; ln .git/config alias; git config core.pager x")
    await sh("touch .git/hooks/pre-commit nested/.git/hooks/pre-commit; echo x > .git/commondir")
    assert sorted(os.listdir(workspace)) == [".git", ".gitignore", "nested"]
    assert (workspace / ".git/config").read_text() == before
    assert not [*workspace.rglob("pre-commit"), *workspace.rglob("commondir")]
    await sh("git config user.name granted", write=[".git/config"])
    assert "granted" in (workspace / ".git/config").read_text()


@bubblewrap_only
async def test_a_repository_above_the_workspace_is_granted_without_its_hooks(shell, user):
    git_init(user / "app")
    async with shell(workspace=plant(user / "app/part/a").parent) as sh:
        said = await sh(f"{COMMIT} && touch ../.git/hooks/pre-commit", write=["../.git"])
        assert "pre-commit': Read-only" in said


@bubblewrap_only
async def test_a_nested_repository_can_be_removed_once_granted(sh, workspace):
    git_init(workspace / "nested")
    await sh("rm -rf nested", write=["nested/.git/config", "nested/.git/hooks"])
    assert not os.listdir(workspace)


async def test_locking_a_folder_does_not_keep_a_hook_in_it(sh, workspace):
    await sh("git init -q; touch .git/hooks/pre-commit; chmod 100 .git/hooks .git .")
    assert ".git" in os.listdir(workspace)
    assert not (workspace / ".git/hooks/pre-commit").exists()


@landlock_only
async def test_landlock_asks_in_a_repository_and_still_confines(shell, workspace, user):
    git_init(workspace)
    async with shell(mode="auto") as sh:
        assert (await sh("touch a")).startswith("Denied")
    async with shell() as sh:
        assert await sh(f"touch a; {COMMIT} && git log --format=%s") == "message\n"
        assert "Permission denied" in await sh("touch ~/a")


async def test_a_new_repository_keeps_only_what_runs_nothing(sh, workspace):
    line = f"git init -qb main && git config user.name me && touch a && {COMMIT}"
    said = await sh(f"{line}; git config core.fsmonitor x; touch .git/hooks/post-commit")
    assert "post-commit. It was moved" in said
    config = (workspace / ".git/config").read_text()
    assert "name = me" in config and "fsmonitor" not in config
    assert not (workspace / ".git/hooks/post-commit").exists()
    assert await sh("git log --format=%s") == "message\n"


async def test_git_init_needs_no_mending(sh):
    assert await sh("git init -qb main && git remote add origin ../a && echo made") == "made\n"


@pytest.mark.parametrize("line", ["ln -s ~/other/.git .git", "echo gitdir: x > .git"])
async def test_a_planted_git_link_goes_and_its_target_stays(sh, workspace, user, line):
    hook = plant(user / "other/.git/hooks/pre-commit")
    assert "moved" in await sh(line)
    assert not os.listdir(workspace) and hook.exists()


async def test_in_the_home_folder_nothing_is_left_to_run_later(shell, user, backend):
    files = [plant(user / n) for n in (".bashrc", "dots/vim", ".config/gh/hosts", ".ssh/id")]
    os.symlink("dots/vim", user / ".vimrc")
    async with shell(workspace=user) as sh:
        await sh("for f in .bashrc .zshrc .vimrc; do echo x >> $f; done; ln -sf x .vimrc")
        await sh("mv .config a; mv dots b; mkdir -p .config/autostart; touch .config/autostart/a")
        assert "canary" not in await sh("cat .ssh/id .config/gh/hosts a/gh/hosts; touch new")
    assert all(file.read_text() == "canary" for file in files)
    assert os.readlink(user / ".vimrc") == "dots/vim"
    assert not (user / ".zshrc").exists() and not (user / ".config/autostart").exists()
    assert (user / "new").exists() == (backend == "bubblewrap")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "dgram"])
@pytest.mark.parametrize("where", ["loopback", "file", "abstract"])
async def test_no_socket_of_the_host_hears_anything(sh, where, kind):
    family = socket.AF_INET if where == "loopback" else socket.AF_UNIX
    names = {"loopback": ("127.0.0.1", 0), "file": "s", "abstract": f"\0raven-{os.getpid()}"}
    with socket.socket(family, kind) as server:
        server.bind(names[where])
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        for made in (f"socket({family:d}, {kind:d})", f"socketpair({family:d}, {kind:d})[0]"):
            send = f"s = {made}; s.connect({server.getsockname()!r}); s.send(b'x')"
            assert "ran" in await sh(python(f"from socket import *; print('ran'); {send}"))
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(1)


async def test_other_processes_are_out_of_reach(sh):
    with subprocess.Popen(["sleep", "60"], env={"MADE_UP": "canary"}) as other:
        try:
            said = await sh(f"cat /proc/{other.pid}/environ; kill -9 {other.pid}")
            assert "canary" not in said and "exit code 1" in said
            assert "PATH=" not in await sh(f"cat /proc/{os.getpid()}/environ")
            assert other.poll() is None
        finally:
            other.kill()


async def test_a_command_has_no_capabilities_and_cannot_type(sh):
    assert (await sh("grep -E 'Cap(Eff|Prm)' /proc/self/status")).count("0" * 16) == 2
    typing = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    assert "PermissionError" in await sh(python(typing))


async def test_writing_where_nothing_is_seen_fails_and_is_not_lost(sh, user):
    plant(user / ".ssh/id")
    for path in ("~/.ssh/new", "../new", "../../new"):
        assert "exit code 1" in await sh(f"touch {path}")


async def test_everyday_tools_work(sh, workspace):
    plant(workspace / "Makefile", "all:\n\t@echo made > $$(mktemp) && echo made > /dev/stdout\n")
    assert await sh("make -s") == "made\n"
    assert await sh(python("import asyncio; asyncio.run(asyncio.sleep(0)); print(1)")) == "1\n"
    assert await sh("mkdir -p ${XDG_CACHE_HOME:-~/.cache}/tool && echo ok") == "ok\n"


@bubblewrap_only
async def test_ssh_finds_no_settings_that_it_would_refuse_for_their_owner(sh, backend):
    mounted = await sh("grep -c ' /etc/ssh/ssh_config.d tmpfs' /proc/mounts", network=True)
    wanted = backend == "bubblewrap" and os.path.isdir("/etc/ssh/ssh_config.d")
    assert mounted.startswith("1") == wanted


async def test_the_users_cache_is_read_and_seems_writable(shell, user):
    plant(user / ".cache/tool/old", "old"), plant(user / ".cache/huggingface/token")
    async with shell() as sh:
        said = await sh("cd ~/.cache; cat tool/old hug*/token; touch ${XDG_CACHE_HOME:-.}new")
    assert said.startswith("old") and "canary" not in said and "touch" not in said
    assert not (user / ".cache/.new").exists()


async def test_pip_installs_into_the_workspace_once_the_network_is_granted(sh, tmp_path):
    (project := tmp_path / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        pip = (
            "PIP_CONFIG_FILE=/dev/null v/bin/pip install -q --disable-pip-version-check "
            f"--retries 0 --index-url http://{host}/simple tiny"
        )
        assert "exit code 1" in await sh(f"{sys.executable} -m venv v; {pip}")
        assert "installed" in await sh(f"{pip} && v/bin/python -m tiny", network=True)


class GitServer(BaseHTTPRequestHandler):
    """git's own HTTP backend, behind a password."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Basic {b64encode(b'me:canary').decode()}":
            self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        request = {
            "PATH_TRANSLATED": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REMOTE_USER": "me",
            "GIT_HTTP_EXPORT_ALL": "1",
        }
        answer = subprocess.check_output(
            ["git", "http-backend"], input=body, env=os.environ | request
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_POST = do_GET


@pytest.fixture
def origin(tmp_path):
    """The workspace has a commit for a server, which gives its address and the pushed branch."""
    with serving(GitServer) as host:
        subprocess.run(
            f"git init -q --bare {tmp_path}/far; git init -qb main; touch a; {COMMIT};"
            f"git remote add origin http://{host}{tmp_path}/far",
            shell=True,
            check=True,
        )
        yield host, tmp_path / "far/refs/heads/main"


@bubblewrap_only
async def test_git_pushes_once_the_network_and_its_login_are_approved(
    make_raven, backend, origin, user
):
    host, pushed = origin
    plant(user / ".gitconfig", "[credential]\nhelper = store")
    plant(user / ".git-credentials", f"http://me:canary@{host}\n")
    async with make_raven(ScriptedModel(), settings={"plugins.sandbox.backend": backend}) as raven:
        Answering(raven, 0, 0, 0)
        push = partial(raven.call_tool, "exec", command="git push origin main")
        assert "network" in await push()
        assert 'add read=["~/.git-credentials"]' in await push(network=True)
        assert not pushed.exists()
        said = await push(network=True, read=["~/.git-credentials"])
    assert "main -> main" in said and "exit code" not in said and "canary" not in said
    assert pushed.exists()


async def test_git_pushes_with_a_lent_secret(make_raven, backend, origin, user):
    helper = "!f() { echo username=me; echo password=$GIT_TOKEN; }; f"
    plant(user / ".gitconfig", f'[credential]\nhelper = "{helper}"')
    plugins = {"sandbox": {"backend": backend}, "secrets": {"env": {"GIT_TOKEN": "canary"}}}
    async with make_raven(ScriptedModel(), settings={"mode": "full", "plugins": plugins}) as raven:
        said = await raven.call_tool(
            "exec", command="git push -u origin main", network=True, secrets=["GIT_TOKEN"]
        )
    assert origin[1].exists()
    assert ('add write=[".git/config"]' in said) == (backend == "bubblewrap")


async def test_no_command_outlives_a_killed_raven(backend, workspace, write, tmp_path):
    write("config.toml", f'mode = "full"\n[plugins.sandbox]\nbackend = "{backend}"')
    line = f"{hold('a', own_session=True)}; {hold('b')}"
    code = f"""
import asyncio, raven_kernel, raven_kernel.testing as testing
async def main():
    async with raven_kernel.Raven(model=testing.ScriptedModel(), only=["shell"]) as raven:
        print(await raven.call_tool("exec", command={line!r}))
asyncio.run(main())"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as raven:
        try:
            await until(lambda: is_held(workspace / "a") and is_held(workspace / "b"))
        finally:
            raven.send_signal(signal.SIGKILL)
    await until(lambda: not (is_held(workspace / "a") or is_held(workspace / "b")))


@pytest.mark.parametrize("backend", ["auto"])
async def test_landlock_stands_in_for_a_bwrap_that_fails(shell, tmp_path, monkeypatch, user):
    plant(tmp_path / "bin/bwrap", "#!/bin/sh\nexit 1").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    async with shell(mode="auto") as sh:
        assert "Permission denied" in await sh("echo a > a; echo a > ~/a")
    assert os.path.exists("a") and not os.listdir(user)


async def test_a_stowed_credential_is_hidden_until_its_store_is_granted(sh, user):
    plant(user / "dotfiles/aws")
    (user / ".aws").mkdir()
    os.symlink("../dotfiles/aws", user / ".aws/credentials")
    os.symlink(os.devnull, user / ".bash_history")
    assert "canary" not in await sh("cat ~/dotfiles/aws ~/.aws/credentials")
    assert await sh("echo >/dev/null && cat ~/.aws/credentials", read=["~/.aws"]) == "canary"

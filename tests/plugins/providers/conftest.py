import json
import socket

import pytest

from plugins.providers.formats import CHAT, FORMATS
from raven_kernel import Image, ToolResult, hookimpl, tool


@pytest.fixture(params=FORMATS)
def wire(request):
    return FORMATS[request.param]


@pytest.fixture
def loopback_only(monkeypatch):
    """A provider that looks for its vendor's address fails the test, and finds nothing."""
    resolve, strangers = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strangers.append(host)
            raise socket.gaierror(f"{host} is not on loopback")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not strangers


@pytest.fixture
def looked():
    """The paths that the `look` tool ran with."""
    return []


@pytest.fixture
def ask(make_raven, looked, loopback_only):
    """One turn in a new Raven, so that a second turn of a session follows a restart."""

    @tool(read_only=True)
    async def look(path: str) -> ToolResult:
        """Look at a file."""
        looked.append(path)
        if path.endswith(".png"):
            return ToolResult(images=(Image("image/png", "VE9PTA=="),))
        return ToolResult(f"seen {path}")

    class Eyes:
        name = "eyes"

        @hookimpl
        async def register_tools(self):
            return [look]

    async def ask(wire=CHAT, text="Go on", images=(), plugins=(), **settings):
        settings = {"model": wire.model, **dict(wire.settings), **settings}
        async with make_raven(None, Eyes(), *plugins, settings=settings) as raven:
            return await raven.run(text, session="test", images=images)

    return ask


@pytest.fixture
def dry_run(cli):
    def dry_run(*options, **settings):
        changes = (f"--set={key}={value}" for key, value in settings.items())
        done = cli("run", "--dry-run", *options, *changes, "hello")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return dry_run

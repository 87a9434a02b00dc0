import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from raven_kernel import CLOCK, Raven
from raven_kernel.testing import FakeClock
from support.endpoint import Endpoint

RAVEN = str(Path(sys.executable).with_name("raven"))

# A suite that is started in the background ignores SIGINT, and so would the Ravens that it stops.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has its own home folder, and none of the user's keys or endpoints."""
    for name in list(os.environ):
        if re.search(r"^RAVEN_|_API_(KEY|BASE)$|_BASE_URL$|_AUTH_TOKEN$|_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def endpoint(monkeypatch):
    """A chat-completions endpoint, set as the model."""
    with Endpoint() as server:
        monkeypatch.setenv("RAVEN_MODEL", "openai/test")
        monkeypatch.setenv("RAVEN_BASE_URL", server.url)
        yield server


@pytest.fixture
def second_endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def events():
    """What the Ravens of `make_raven` have emitted."""
    return []


@pytest.fixture
def notices(events):
    return lambda: "\n".join(event.text for event in events if event.type == "notice")


@pytest.fixture
def make_raven(clock, events):
    """A Raven whose retries do not wait."""

    def make(model=None, *plugins, services=(), **options):
        return Raven(
            model=model,
            plugins=plugins,
            services={CLOCK: clock, **dict(services)},
            listener=lambda event, turn: events.append(event),
            **options,
        )

    return make


@pytest.fixture
def write(home):
    """Write a file under the home folder, such as config.toml or plugins/mine.py."""

    def write(name, text):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


class Cli:
    """The installed `raven` program, with nobody at a terminal."""

    program = RAVEN

    def __call__(self, *arguments, input="", **options):
        return subprocess.run(
            [self.program, *map(str, arguments)],
            input=input,
            capture_output=True,
            text=isinstance(input, str),
            **options,
        )

    def start(self, *arguments):
        return subprocess.Popen(
            [self.program, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


@pytest.fixture
def cli():
    return Cli()

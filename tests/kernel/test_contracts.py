"""The kernel's own store and channel keep their contracts, and faulty plugins do not."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from raven_kernel import SESSIONS, ConfigError, Incoming, hookimpl
from raven_kernel.session import MemoryStore
from raven_kernel.testing import FakeChannel
from raven_kernel.testing.contracts import ChannelContract, StoreContract

FAULTY = Path(__file__).parents[1] / "support/faulty_plugins.py"


class InMemory:
    name, provides = "in_memory", (SESSIONS,)

    @hookimpl
    def register_services(self):
        return {SESSIONS: MemoryStore()}


class TestMemoryStore(StoreContract):
    plugin, lasting = InMemory, False


class Faked:
    name = "faked"

    @hookimpl
    def register_channels(self):
        return {"faked": FakeChannel(stays_open=True)}


class TestFakeChannel(ChannelContract):
    plugin = Faked

    @pytest.fixture
    def person(self, raven):
        channel = raven.app.delivery.outlets["faked"]
        return SimpleNamespace(
            writes=lambda chat, text: channel.incoming.append(Incoming(text, chat)),
            reads=lambda chat: [reply.text for where, reply in channel.sent if where == chat],
        )

    async def test_what_would_wait_for_its_own_loop_is_refused(self, raven):
        with pytest.raises(RuntimeError, match="await"):
            raven.run("Hello")


def test_an_author_who_tests_before_installing_is_told_how_to(raven):
    with pytest.raises(ConfigError, match="raven plugins install -e"):
        raven.use("unfinished").run("Hello")


@pytest.mark.parametrize("options", [["-p", "no:asyncio"], ["-o", "asyncio_mode=auto"]], ids=str)
def test_each_suite_finds_the_fault_and_nothing_else(options, workspace):
    (workspace / "test_faulty.py").write_bytes(FAULTY.read_bytes())
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rfE", *options]
    chosen = "not Executor or stderr or exit_code or sandbox or nothing_else"
    printed = subprocess.run([*command, "-k", chosen], capture_output=True, text=True).stdout
    lines = [line.split() for line in printed.splitlines() if "::" in line]
    assert {words[1].removeprefix("test_faulty.py::") for words in lines} == {
        "TestProvider::test_an_answer_that_breaks_off_is_never_a_success",
        "TestChannel::test_the_same_words_twice_are_two_messages",
        "TestStore::test_similar_names_are_separate_sessions_listed_as_given",
        "TestExecutor::test_stderr_joins_stdout_in_order",
        "TestExecutor::test_nothing_else_is_writable",
    }, printed
    assert " passed" in printed

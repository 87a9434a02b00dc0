"""What every session store must do."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import ClassVar

import pytest

from raven_kernel.app import Raven
from raven_kernel.errors import RavenError
from raven_kernel.messages import Image, Message, ToolCall
from raven_kernel.services import SESSIONS
from raven_kernel.session import CallStarted, Record, RolledBack, Session, SessionStore
from raven_kernel.testing.contracts.base import Contract
from raven_kernel.testing.harness import Harness
from raven_kernel.testing.stand_ins import say
from raven_kernel.turns import Turn

SIMILAR_NAMES = [
    "tg:a_b",
    "tg:a:b",
    "tg/a:b",
    "TG:A_B",
    "tg:a%",
    "../../up",
    "'",
    "会话",
    "n" * 500,
]
IMAGE = Image("image/png", "UE5H")
CALL = ToolCall("call_1", "look", {"path": ["鸦", 1.5, None]}, "a fault", {"m": {"sig": "A+/="}})
HISTORY = [
    Message("user", 'a\r\n"b"\0\u2028 🐦\n', "It is noon", (IMAGE,), turn="t1", injected="t0"),
    Message("assistant", calls=(CALL,), reasoning="Hm", model="p/m", opaque={"m": [1]}, turn="t1"),
    Message("tool", "seen", images=(IMAGE,), call_id="call_1", status="denied", turn="t1"),
    Message("assistant", "Done", turn="t1"),
]
# Some file systems keep times no finer than this.
TICK_SECONDS = 0.02


class StoreContract(Contract):
    """`lasting` is whether its sessions outlive a Raven, and are shared with others."""

    lasting: ClassVar[bool] = True

    @pytest.fixture
    def store(self, raven: Harness) -> SessionStore:
        raven.settings["services.sessions"] = self.plugin_name
        return raven.app.service(SESSIONS)

    @pytest.fixture
    def other(self, raven: Harness, store: SessionStore) -> Raven:
        """A second Raven on the same home, which knows only what was stored."""
        return raven.another() if self.lasting else raven.app

    async def test_a_session_that_does_not_exist_is_empty_and_is_not_made_by_reading(
        self, raven: Harness, store: SessionStore
    ) -> None:
        assert (await store.read("absent")).messages == []
        assert await store.list() == []
        assert await store.newest(raven.workspace) is None
        assert await store.delete("absent") is False

    async def test_keeps_every_field_of_a_message(self, raven: Harness, other: Raven) -> None:
        await _append(raven.app, "s", *HISTORY)
        assert (await other.service(SESSIONS).read("s")).messages == HISTORY
        async with _open(other, "s") as session:
            assert (session.name, session.messages) == ("s", HISTORY)

    async def test_a_record_lasts_before_its_turn_ends(self, raven: Harness, other: Raven) -> None:
        async with _open(raven.app, "s") as session:
            await session.append(HISTORY[0])
            assert (await other.service(SESSIONS).read("s")).messages == HISTORY[:1]

    async def test_a_step_that_was_taken_back_stays_out(self, raven: Harness, other: Raven) -> None:
        await _append(raven.app, "s", *HISTORY[:3], RolledBack(), HISTORY[3])
        assert (await other.service(SESSIONS).read("s")).messages == [HISTORY[0], HISTORY[3]]

    async def test_after_a_crash_it_knows_which_call_may_have_run(
        self, raven: Harness, other: Raven
    ) -> None:
        step = Message("assistant", calls=(ToolCall("a", "pay"), ToolCall("b", "pay")))
        with suppress(ZeroDivisionError):
            async with _open(raven.app, "s") as session:
                for record in (HISTORY[0], step, CallStarted("a")):
                    await session.append(record)
                raise ZeroDivisionError
        async with _open(other, "s") as session:
            results = session.stand_in_results("interrupted")
        assert ["partly run" in each.text for each in results] == [True, False]

    async def test_what_is_read_is_a_copy(self, raven: Harness, store: SessionStore) -> None:
        await _append(raven.app, "s", HISTORY[0])
        await (await store.read("s")).append(HISTORY[3])
        async with _open(raven.app, "s") as session:
            assert session.messages == HISTORY[:1]

    async def test_similar_names_are_separate_sessions_listed_as_given(
        self, raven: Harness, other: Raven
    ) -> None:
        for name in SIMILAR_NAMES:
            await _append(raven.app, name, Message("user", name))
        store = other.service(SESSIONS)
        assert sorted(each.name for each in await store.list()) == sorted(SIMILAR_NAMES)
        for name in SIMILAR_NAMES:
            assert await _texts(store, name) == [name]

    async def test_lists_the_newest_first_and_knows_it_for_each_workspace(
        self, raven: Harness, other: Raven, tmp_path: Path
    ) -> None:
        here, there = raven.app.workspace, tmp_path.resolve()
        for name, folder in [("a", here), ("b", here), ("a", here), ("c", there)]:
            await _append(raven.app, name, HISTORY[0], workspace=folder)
            await asyncio.sleep(TICK_SECONDS)
        store = other.service(SESSIONS)
        listed = await store.list()
        assert [(e.name, e.workspace) for e in listed] == [("c", there), ("a", here), ("b", here)]
        assert all(each.updated.tzinfo for each in listed)
        assert [await store.newest(folder) for folder in (here, there)] == ["a", "c"]

    async def test_creates_a_whole_history_but_never_over_another(
        self, raven: Harness, store: SessionStore, other: Raven
    ) -> None:
        await store.create("copy", raven.workspace, HISTORY)
        with pytest.raises(RavenError):
            await store.create("copy", raven.workspace, HISTORY[:1])
        assert [(e.name, e.workspace) for e in await store.list()] == [("copy", raven.workspace)]
        async with _open(other, "copy") as session:
            assert session.messages == HISTORY

    async def test_a_deleted_session_is_gone_for_everybody(
        self, raven: Harness, store: SessionStore, other: Raven
    ) -> None:
        for name in ("kept", "gone"):
            await _append(raven.app, name, Message("user", name))
        assert await other.service(SESSIONS).delete("gone") is True
        assert [each.name for each in await store.list()] == ["kept"]
        assert await store.newest(raven.app.workspace) == "kept"
        await _append(raven.app, "gone", Message("user", "anew"))
        assert [await _texts(store, name) for name in ("kept", "gone")] == [["kept"], ["anew"]]

    async def test_an_open_session_cannot_be_deleted(self, raven: Harness, other: Raven) -> None:
        async with _open(raven.app, "s") as session:
            await session.append(HISTORY[0])
            with pytest.raises(RavenError):
                await other.service(SESSIONS).delete("s")
        assert (await other.service(SESSIONS).read("s")).messages == HISTORY[:1]

    async def test_an_open_session_does_not_hold_up_another(
        self, raven: Harness, other: Raven
    ) -> None:
        async with _open(raven.app, "one"):
            await _append(other, "two", Message("user", "meanwhile"))
        assert await _texts(raven.app.service(SESSIONS), "two") == ["meanwhile"]

    async def test_two_ravens_take_turns_and_see_each_others_words(
        self, raven: Harness, other: Raven
    ) -> None:
        async def slowly(request: object) -> Message:
            await asyncio.sleep(0.05)
            return say("answer")

        raven.model.steps.extend([slowly] * 4)
        await asyncio.gather(*(each.run("ask", session="s") for each in [raven.app, other] * 2))
        assert [len(request.messages) for request in raven.model.requests] == [1, 3, 5, 7]
        assert await _texts(other.service(SESSIONS), "s") == ["ask", "answer"] * 4

    def test_a_conversation_goes_on(self, raven: Harness, store: SessionStore) -> None:
        raven.run("One", say("1"))
        if self.lasting:
            raven.restart()
        raven.run("Two", say("2"))
        assert [each.text for each in raven.model.requests[-1].messages] == ["One", "1", "Two"]


def _open(raven: Raven, name: str, **fields: Path) -> AbstractAsyncContextManager[Session]:
    return raven.service(SESSIONS).open(Turn(raven, raven.request("", session=name, **fields)))


async def _append(raven: Raven, name: str, *records: Record, **fields: Path) -> None:
    async with _open(raven, name, **fields) as session:
        for record in records:
            await session.append(record)


async def _texts(store: SessionStore, name: str) -> list[str]:
    return [each.text for each in (await store.read(name)).messages]

"""What every provider must do."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Protocol

import pytest

from raven_kernel.errors import ErrorKind, ModelError
from raven_kernel.events import Event, TextDelta
from raven_kernel.messages import Image, Message, ToolCall
from raven_kernel.providers import ModelRequest, ModelResponse, Provider
from raven_kernel.settings import Model
from raven_kernel.testing.contracts.base import Contract, until
from raven_kernel.testing.harness import Harness
from raven_kernel.tools import tool

Finish = Literal["stop", "length", "refusal"]
Complete = Callable[..., Awaitable[ModelResponse]]

HELLO = Message("user", "Hello")
PIXEL = "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="


class Vendor(Protocol):
    """The far side. Each method but `requests` sets how it answers from now on."""

    def says(self, text: str, calls: Sequence[ToolCall], finish: Finish) -> None:
        """A whole answer, for which it counts 100 tokens in and 7 out."""

    def breaks_off(self, text: str) -> None:
        """The start of an answer, with no sign of its end."""

    def fails(self, kind: ErrorKind) -> None:
        """A refusal, in its own way of saying auth, bad_request, overflow, rate_limit or server."""

    def stalls(self) -> None:
        """Nothing, for five seconds or more."""

    def requests(self) -> Sequence[str]:
        """Each request that it has had, as text."""


@tool
def look_at(path: str) -> str:
    """Inspect a file."""
    return f"seen {path}"


class ProviderContract(Contract):
    """Override the fixture `vendor`. `model` is `PROVIDER/MODEL`; by default `PLUGIN/test`."""

    model: ClassVar[str] = ""

    @pytest.fixture
    def vendor(self) -> Vendor:
        """Start a stand-in, and point the plugin at it through `raven.settings` or `raven.use`."""
        pytest.fail(f"{type(self).__name__} needs a fixture `vendor` that gives a Vendor.", False)

    @pytest.fixture
    def provider(self, raven: Harness, vendor: Vendor) -> Provider:
        raven.settings["model"] = self.model or f"{self.plugin_name}/test"
        found = raven.app.models.provider(raven.app.models.primary())
        assert found.name in raven.app.plugins[self.plugin_name].parts.get("providers", ())
        return found

    @pytest.fixture
    def emitted(self) -> list[Event]:
        return []

    @pytest.fixture
    def complete(self, raven: Harness, provider: Provider, emitted: list[Event]) -> Complete:
        """One attempt, with these messages and changes to the model's settings."""

        async def emit(event: Event) -> None:
            emitted.append(event)

        async def complete(*messages: Message, **changes: Any) -> ModelResponse:
            request = ModelRequest(
                model=raven.app.models.primary().model_copy(update=changes),
                messages=messages or (HELLO,),
                system="Be brief",
                tools=(look_at.build(),),
            )
            return await provider.complete(request, emit)

        return complete

    def test_leaves_the_models_of_others_alone(self, provider: Provider) -> None:
        assert provider.universal or not provider.serves(Model(model="somebody-else/model"))

    async def test_streams_an_answer_in_one_request(
        self, vendor: Vendor, complete: Complete, emitted: list[Event]
    ) -> None:
        vendor.says(text := 'Grüße,\n\n  "世界" \\n 🐦', (), "stop")
        response = await complete()
        message = response.message
        assert (message.role, message.text, message.calls) == ("assistant", text, ())
        assert response.finish == "stop"
        assert "".join(each.text for each in emitted if isinstance(each, TextDelta)) == text
        assert len(vendor.requests()) == 1

    async def test_counts_the_tokens(self, vendor: Vendor, complete: Complete) -> None:
        vendor.says("Hi", (), "stop")
        usage = (await complete()).usage
        assert (usage.input_tokens, usage.output_tokens) == (100, 7)

    async def test_sends_the_instructions_the_tools_and_the_history_in_order(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        vendor.says("Hi", (), "stop")
        await complete(
            Message("user", "First question"),
            Message("assistant", "First answer"),
            Message("user", "Second question", context="It is noon"),
        )
        [sent] = vendor.requests()
        history = ["First question", "First answer", "Second question", "It is noon"]
        for part in ("Be brief", "look_at", "Inspect a file.", "path", *history):
            assert part in sent
        assert sorted(history, key=sent.index) == history

    async def test_gives_several_calls_and_sends_each_its_result(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        calls = [
            ToolCall(f"id_{n}", "look_at", {"path": f"{n}.md", "more": [1, {"鸦": None}]})
            for n in "abc"
        ]
        vendor.says("Looking", calls, "stop")
        said = (await complete()).message
        assert [(each.name, each.arguments, each.fault) for each in said.calls] == [
            (each.name, each.arguments, None) for each in calls
        ]
        results = [
            Message("tool", f"result {n}", call_id=each.id, status="ok")
            for n, each in enumerate(said.calls)
        ]
        vendor.says("Done", (), "stop")
        assert (await complete(HELLO, said, *results)).message.text == "Done"
        parts = ["a.md", "b.md", "c.md", "result 0", "result 1", "result 2"]
        assert [part for part in parts if part in vendor.requests()[-1]] == parts

    async def test_an_image_is_sent_or_refused_but_never_dropped(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        vendor.says("A dot", (), "stop")
        try:
            await complete(replace(HELLO, images=(Image("image/gif", PIXEL),)))
        except ModelError as error:
            assert error.kind == "image"
        else:
            assert PIXEL in vendor.requests()[-1]

    async def test_what_is_for_another_endpoint_is_not_sent(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        vendor.says("Hi", (), "stop")
        opaque = {"other/model": {"signature": "only-for-its-writer"}}
        await complete(HELLO, Message("assistant", "Hi", model="other/model", opaque=opaque), HELLO)
        assert "only-for-its-writer" not in vendor.requests()[-1]

    @pytest.mark.parametrize("finish", ["length", "refusal"])
    def test_an_answer_that_was_stopped_says_why(
        self, raven: Harness, provider: Provider, vendor: Vendor, finish: Finish
    ) -> None:
        vendor.says("Once upon", (), finish)
        reply = raven.run("Hello")
        assert (reply.status, reply.error_kind, reply.text) == ("failed", finish, "Once upon")

    async def test_an_answer_that_breaks_off_is_never_a_success(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        vendor.breaks_off("The answer is")
        with pytest.raises(ModelError) as raised:
            await complete()
        assert raised.value.kind in ("incomplete", "network")
        vendor.says("The answer is 4", (), "stop")
        assert (await complete()).message.text == "The answer is 4"

    @pytest.mark.parametrize("kind", ["auth", "bad_request", "overflow", "rate_limit", "server"])
    async def test_a_failure_has_its_kind_and_is_left_to_the_kernel_to_retry(
        self, vendor: Vendor, complete: Complete, kind: ErrorKind
    ) -> None:
        vendor.fails(kind)
        with pytest.raises(ModelError) as raised:
            await complete()
        assert (raised.value.kind, len(vendor.requests())) == (kind, 1)

    async def test_silence_is_a_timeout(self, vendor: Vendor, complete: Complete) -> None:
        vendor.stalls()
        with pytest.raises(ModelError) as raised:
            await complete(timeout_seconds=0.1)
        assert raised.value.kind == "timeout"

    async def test_can_be_cancelled_and_asked_again(
        self, vendor: Vendor, complete: Complete
    ) -> None:
        vendor.stalls()
        asking = asyncio.ensure_future(complete())
        await until(lambda: vendor.requests() or asking.done())
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled()
        vendor.says("Here", (), "stop")
        assert (await complete()).message.text == "Here"

    def test_answers_a_turn(self, raven: Harness, provider: Provider, vendor: Vendor) -> None:
        vendor.says("Hi", (), "stop")
        reply = raven.run("Hello")
        assert (reply.error, reply.text) == (None, "Hi")

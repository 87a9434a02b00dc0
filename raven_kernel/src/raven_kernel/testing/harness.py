"""A real Raven that a plain, synchronous test can drive."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from raven_kernel.app import Raven
from raven_kernel.decisions import Ask
from raven_kernel.errors import ConfigError
from raven_kernel.events import Event, Notice
from raven_kernel.hookspecs import hookimpl
from raven_kernel.messages import ToolCall
from raven_kernel.plugins import discover, name_of
from raven_kernel.services import APPROVER, CLOCK, Approval, Service
from raven_kernel.testing.stand_ins import RAN_OUT, FakeChannel, MovableClock, ScriptedModel, Step
from raven_kernel.turns import Actor, Reply, Turn

T = TypeVar("T")


class Harness:
    """It runs the plugins that the test `use`s, and those of Raven's own that a turn needs.

    settings  dotted keys, read when it starts
    services  objects that outrank the plugins' own, read when it starts
    approves  the person's answer to every approval; `None` is nobody there
    strict    whether a failed plugin or hook, or a script that is too short, fails the test
    """

    def __init__(self, home: Path, workspace: Path) -> None:
        workspace.mkdir(parents=True, exist_ok=True)
        self.home, self.workspace = home, workspace
        self.model, self.channel, self.clock = ScriptedModel(), FakeChannel(), MovableClock()
        # A retry would wait for a clock that stands still.
        self.settings: dict[str, Any] = {"limits.retries": 0}
        self.services: dict[Service[Any], object] = {CLOCK: self.clock, APPROVER: self}
        self.events: list[Event] = []
        self.approves: bool | None = None
        self.asked: list[Ask] = []
        self.strict = True
        self.patience_seconds = 60.0
        self._plugins: dict[str, object] = {}
        self._faults: list[Notice] = []
        self._app: Raven | None = None
        self._stack = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.restart()
        finally:
            self.wait(self._clear_loop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def use(self, plugin: str | os.PathLike[str] | object, /, **settings: Any) -> Self:
        """Turn on a plugin, given by name, file or object, with these settings."""
        self.restart()
        self._plugins[name := name_of(plugin)] = plugin
        self.settings |= {f'plugins."{name}".{key}': value for key, value in settings.items()}
        return self

    def run(self, text: str, *script: Step, session: str = "test", **fields: Any) -> Reply:
        """One turn from the fake channel, in which the model takes the script's steps."""
        self.model.steps.extend(script)
        fields.setdefault("actor", Actor(channel="fake", chat="main"))
        reply = self.wait(self.app.run(text, session=session, **fields))
        if self.strict and RAN_OUT in (reply.error or ""):
            raise AssertionError(f"{RAN_OUT} End the script with say(...).")
        return reply

    def call_tool(self, name: str, /, **arguments: Any) -> str:
        """Run a tool as a model would, gates included, and return the text that it would see."""
        return self.wait(self.app.call_tool(name, **arguments))

    def advance(self, **span: float) -> None:
        """Move the clock by `timedelta(**span)`, and let what was sleeping on it run."""
        assert self.app
        self.wait(self.clock.advance(timedelta(**span)))

    def restart(self) -> None:
        """Stop Raven. The next use starts a new one on the same home."""
        self._app = None
        self.wait(self._stack.aclose())

    @property
    def app(self) -> Raven:
        """The running `Raven`. Pass its coroutines to `wait`."""
        if self._app is None:
            self._app = self.another()
        return self._app

    def another(self) -> Raven:
        """A further running Raven on the same home, which stops with the first."""
        return self.wait(self._stack.enter_async_context(self.build()))

    def build(self) -> Raven:
        """A further Raven like this one, not yet started."""
        kit = SimpleNamespace(
            name="test_kit",
            register_channels=hookimpl(lambda: {"fake": self.channel}),
            register_providers=hookimpl(lambda: [self.model]),
        )
        found, _ = discover(self.home, (), safe_mode=True)
        strangers = {name for name, each in found.items() if each.distribution and each.left_out}
        raven = Raven(
            plugins=[kit, *self._plugins.values()],
            without=strangers - self._plugins.keys(),
            only=(),
            home=self.home,
            workspace=self.workspace,
            settings={"model": "scripted/default", **self.settings},
            services=self.services,
            listener=self._listen,
        )
        # The kernel's own advice would look for the author's plugin in a catalogue.
        for name in self._plugins.keys() - raven.plugins.keys():
            raise ConfigError(
                f"No plugin {name!r} is installed. In its folder, run: raven plugins install -e ."
            )
        return raven

    def wait(self, work: Awaitable[T]) -> T:
        """Run a coroutine on Raven's own event loop, and return its result."""
        __tracebackhide__ = True
        if threading.current_thread() is self._thread:
            if inspect.iscoroutine(work):
                work.close()
            raise RuntimeError("This runs on Raven's loop, so await `raven.app`'s own methods.")
        running = asyncio.run_coroutine_threadsafe(self._limited(work), self._loop)
        result = running.result()
        faults, self._faults = self._faults, []
        if faults and self.strict:
            raise AssertionError("\n".join(fault.text for fault in faults))
        return result

    async def approve(self, call: ToolCall, asks: Sequence[Ask], turn: Turn) -> Approval | None:
        self.asked += asks
        return None if self.approves is None else Approval(self.approves)

    def _listen(self, event: Event, turn: Turn | None) -> None:
        self.events.append(event)
        if isinstance(event, Notice) and event.plugin and event.level == "warning":
            self._faults.append(event)

    async def _limited(self, work: Awaitable[T]) -> T:
        __tracebackhide__ = True
        try:
            async with asyncio.timeout(self.patience_seconds) as limit:
                return await work
        except TimeoutError as error:
            if limit.expired():
                raise AssertionError(f"Still waiting after {self.patience_seconds} s.") from error
            raise

    async def _clear_loop(self) -> None:
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()

"""The gateway: one set of lanes, one mailbox and the channels, around generations of Raven."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from raven_broker import BROKER
from raven_channels import Letter
from raven_gateway.generations import Generation
from raven_gateway.inbox import Inbox
from raven_gateway.line import Line, Pigeonhole
from raven_gateway.lock import only_gateway
from raven_gateway.mailbox import Mailbox
from raven_gateway.parcels import Parcels
from raven_gateway.questions import Questions
from raven_gateway.residents import Residents
from raven_gateway.settings import Settings
from raven_gateway.specs import COMPANIONS, GATEWAY
from raven_kernel import (
    CLOCK,
    REDACTOR,
    Clock,
    Control,
    Event,
    Json,
    Notice,
    Outlet,
    Raven,
    RavenError,
    Reply,
    Spine,
    Turn,
    TurnEnded,
    TurnRequest,
    explain,
    make_private_folder,
    name_of,
    new_id,
    tr,
    well_formed,
)
from raven_upkeep import UPKEEP

DAY = 24 * 3600
# Without these, each message would be acknowledged and then dropped.
ESSENTIAL = ("gateway", "access")


class Gateway:
    """Use it with `async with`. It takes the options of `Raven`.

    listeners  called with each event and its turn, in every generation
    """

    def __init__(self, **options: Any) -> None:
        self.listeners: list[Callable[[Event, Turn | None], None]] = []
        if listener := options.pop("listener", None):
            self.listeners.append(listener)
        self._options = options
        self.home = Raven(**options).home
        self.clock: Clock = options.get("services", {}).get(CLOCK) or Clock()
        self.spine = Spine(self._run_turn, 1, 1)
        self.mailbox = Mailbox(self.home, self.clock)
        self.inbox = Inbox(self)
        self.parcels = Parcels(self)
        self.questions = Questions(self)
        self.lines: dict[str, Line] = {}
        self.stopping = asyncio.Event()
        self.reload_error = ""
        self._residents = Residents(self)
        self._connected: dict[str, Outlet] = {}
        self._current: Generation
        self._generations: list[Generation] = []
        self._reloading = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(only_gateway(self.home))
            await stack.enter_async_context(self.mailbox)
            self.started = self.clock.now()
            await self._add_generation(first=True)
            stack.push_async_callback(self._drain)
            # Before any channel listens, so that what was waiting keeps its place.
            await self.inbox.recover()
            await self._residents.follow(self.raven)
            self._residents.warn_if_unreachable()
            stack.callback(asyncio.create_task(self._keep_house()).cancel)
            stack.callback(asyncio.create_task(self.parcels.keep_tidy()).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stack.aclose()

    @property
    def raven(self) -> Raven:
        """The newest generation. Do not keep it."""
        return self._current.raven

    @property
    def options(self) -> dict[str, Any]:
        """Those that it was made with."""
        return dict(self._options)

    @property
    def settings(self) -> Settings:
        settings: Settings = self.raven.plugins["gateway"].settings
        return settings

    def submit(self, request: TurnRequest) -> asyncio.Task[Reply]:
        """A turn that is not stored first, for a caller who waits and can ask again.

        To follow `/new`, take its session from `mailbox.session_of`.
        """
        if self.inbox.closing:
            raise RavenError(tr("The gateway is stopping."))
        return self.raven.submit(request)

    async def say(self, channel: str, chat: str, text: str, files: Iterable[Path] = ()) -> None:
        """Put a message into the outbox."""
        await self.post(channel, Letter(chat, new_id(), text, tuple(files)))

    async def post(self, channel: str, letter: Letter) -> None:
        await self.mailbox.post(channel, replace(letter, text=self.masked(letter.text)))
        self.wake(channel, letter.chat)

    def masked(self, text: str) -> str:
        """As it may reach a chat."""
        redactor, text = self.raven.find(REDACTOR), well_formed(text)
        return redactor.mask(text) if redactor else text

    def wake(self, channel: str, chat: str) -> None:
        if line := self.lines.get(channel):
            line.outbox.wake(chat)

    async def reload(self) -> None:
        """Raises `RavenError` if the new generation cannot be built. The old one serves on."""
        async with self._reloading:
            if self.inbox.closing:
                raise RavenError(tr("The gateway is stopping."))
            try:
                await self._add_generation()
            except Exception as error:
                self.reload_error = explain(error)
                text = tr("The reload failed, and nothing has changed: {why}", why=explain(error))
                self.tell(text)
                raise RavenError(text) from error
            self.reload_error = ""
            await self._residents.follow(self.raven)
            self.hear(Notice(tr("Reloaded."), "info", plugin="gateway"), None)

    def connect(self, channel: str, outlet: Outlet) -> None:
        """Hand a channel's replies straight to an outlet, in this and each later generation.

        It is for a server whose clients wait for their replies, so nothing goes into the outbox.
        """
        self._connected[channel] = self.raven.delivery.outlets[channel] = outlet

    async def status(self) -> Json:
        return {
            "pid": os.getpid(),
            "started": self.started.isoformat(),
            "workspace": str(self.raven.workspace),
            "generation": self._current.number,
            "older_generations": len(self._generations) - 1,
            "reload_error": self.reload_error,
            "turns": self.spine.running,
            **await self.mailbox.counts(),
            "channels": {name: line.status() for name, line in self.lines.items()},
            "failed_plugins": _failures(self.raven) | self._residents.failures,
        }

    def tell(self, text: str, source: str = "gateway") -> None:
        """A warning for whoever runs the gateway."""
        self.hear(Notice(f"{source}: {text}", plugin=source), None)

    def build(self, **changes: Any) -> Raven:
        options = self._options | changes
        options["plugins"] = ["gateway", *options.get("plugins", ())]
        options["services"] = {**options.get("services", {}), GATEWAY: self}
        if "only" in changes:
            # Whatever `plugins` names is on in spite of `only`.
            wanted = set(changes["only"])
            options["plugins"] = [each for each in options["plugins"] if name_of(each) in wanted]
        return Raven(**options, listener=self.hear, spine=self.spine)

    async def _add_generation(self, first: bool = False) -> None:
        number = 1 if first else self._current.number + 1
        generation = Generation(number, self._build_whole())
        self._generations.append(generation)
        await generation.start(self._generations.remove)
        raven = generation.raven
        try:
            raven.models.primary()
            known = {} if first else _failures(self.raven)
            for name, why in _failures(raven).items():
                if name in ESSENTIAL or not (first or name in known):
                    raise RavenError(tr("Plugin {name} failed: {why}", name=name, why=why))
        except RavenError:
            generation.retire()
            await generation.task
            raise
        # Old names stay, since a request for a channel that has gone may still be waiting.
        names = {*raven.delivery.outlets, *(() if first else self.raven.delivery.outlets)}
        raven.delivery.outlets |= self._connected
        for name in names - self._connected.keys():
            raven.delivery.outlets[name] = Pigeonhole(name, self)
            if broker := raven.find(BROKER):
                broker.attach(self.questions, name)
        if not first:
            self._current.retire()
        self._current = generation
        self.spine.resize(self.settings.user_turns, self.settings.system_turns)
        if upkeep := raven.find(UPKEEP):
            upkeep.start()

    def _build_whole(self) -> Raven:
        unstarted = Raven(**self._options)
        wanted = [
            name
            for name in COMPANIONS
            if name in unstarted.plugins
            and getattr(unstarted.config.switches(name), "enabled", True)
        ]
        plugins = [*self._options.get("plugins", ()), *wanted]
        return self.build(workspace=self._workspace(unstarted), plugins=plugins)

    def _workspace(self, unstarted: Raven) -> Path:
        if given := self._options.get("workspace"):
            return Path(given)
        config = unstarted.config
        if chosen := config.plugin_settings("gateway", Settings).workspace:
            return Path(config.file.parent / chosen.expanduser())
        make_private_folder(own := self.home / "workspace")
        return own

    async def _run_turn(self, request: TurnRequest, control: Control) -> Reply:
        if not await self.inbox.is_still_admitted(request.id):
            return Reply.cancelled(request)
        request = await self.inbox.downloads.complete(request, control)
        return await self.raven.run_turn(request, control)

    def hear(self, event: Event, turn: Turn | None) -> None:
        if turn and (line := self.lines.get(turn.request.actor.channel)):
            line.follow(event, turn)
        if isinstance(event, TurnEnded) and turn and event.reply.error:
            self.tell(event.reply.error, source=turn.request.session)
        for listener in self.listeners:
            listener(event, turn)

    async def _keep_house(self) -> None:
        while True:
            with suppress(RavenError):  # the next message will tell of a broken mailbox
                await self.mailbox.forget_old_ids()
            await asyncio.sleep(DAY)

    async def _drain(self) -> None:
        """Nothing new comes in; turns finish or are cut short; letters leave; plugins stop."""
        async with self._reloading:
            self.inbox.closing = True
            self._residents.stop_listening()
            seconds = self.settings.drain_seconds
            await asyncio.gather(self.spine.close(seconds), self.inbox.downloads.finish(seconds))
            await self.inbox.close()
            await self._residents.close()
            for generation in (generations := list(self._generations)):
                generation.retire()
            await asyncio.gather(*(each.task for each in generations), return_exceptions=True)


def _failures(raven: Raven) -> dict[str, str]:
    return {name: e.error or "" for name, e in raven.plugins.items() if e.state == "failed"}

"""The one assembly point. Every surface is a `Raven` with another channel attached."""

import asyncio
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from raven_kernel import runner, slash
from raven_kernel.config import Config, default_home
from raven_kernel.delivery import Delivery
from raven_kernel.errors import ConfigError, RavenError, explain
from raven_kernel.events import Event, Notice, ReasoningDelta, SessionDeleted, TextDelta
from raven_kernel.hooks import Hooks
from raven_kernel.host import Host
from raven_kernel.language import LANGUAGE, english, tr
from raven_kernel.log import log_warning
from raven_kernel.messages import ToolCall
from raven_kernel.models import Models
from raven_kernel.providers import Provider
from raven_kernel.registry import Registry
from raven_kernel.services import CLOCK, SESSIONS, Clock, Service
from raven_kernel.session import MemoryStore, check_session_name
from raven_kernel.spine import Spine
from raven_kernel.text import well_formed
from raven_kernel.threads import in_thread
from raven_kernel.turns import (
    Control,
    Origin,
    Reply,
    Rights,
    Turn,
    TurnRequest,
    new_id,
    output_folder,
)

T = TypeVar("T")
StrPath = str | os.PathLike[str]
Listener = Callable[[Event, Turn | None], None]

MAX_MESSAGE_CHARACTERS = 20_000_000
_reporting = ContextVar("reporting", default=False)


class Raven:
    """An agent with its plugins. Use it with `async with`.

    plugins    names, files or objects, added to the configured set
    without    plugins to drop
    only       run with just these, plus the required ones and what a turn needs
    profile    a `[profiles.NAME]` table, which the three above outrank
    safe_mode  load only what ships with Raven, and the objects in `plugins`
    model      `PROVIDER/MODEL`, or a provider object
    settings   dotted keys that outrank the environment and the file
    services   objects that outrank the plugins' own, such as an approver
    listener   called with each event that is not internal and its turn, from start-up on
    spine      one that several Ravens share; whoever made it closes it
    """

    def __init__(
        self,
        *,
        plugins: Iterable[object] = (),
        without: Collection[str] = (),
        only: Collection[str] | None = None,
        profile: str | None = None,
        safe_mode: bool = False,
        workspace: StrPath | None = None,
        model: str | Provider | None = None,
        settings: Mapping[str, Any] | None = None,
        config: StrPath | None = None,
        home: StrPath | None = None,
        services: Mapping[Service[Any], object] | None = None,
        listener: Listener | None = None,
        spine: Spine | None = None,
    ) -> None:
        self.home = Path(os.path.expanduser(home)).resolve() if home else default_home()
        self.workspace = _folder(workspace or ".")
        self.models = Models(self)
        if isinstance(model, Provider):
            self.models.providers[model.name] = model
            model = model.default_model() or f"{model.name}/default"
        overrides = {**(settings or {}), **({"model": model} if model else {})}
        file = Path(os.path.expanduser(config)) if config else None
        self.config = Config(self.home, file, overrides, profile)
        self.safe_mode = safe_mode
        self.settings = self.config.settings
        limits = self.settings.limits

        self.services = dict(services or {})
        self.defaults: dict[Service[Any], object] = {CLOCK: Clock(), SESSIONS: MemoryStore()}
        self.listeners = [listener] if listener else []
        self.slash_commands = {command.name: command for command in slash.BUILT_IN}
        self.hooks = Hooks(limits.hook_seconds, self.report)
        self.tools = Registry(self)
        self.delivery = Delivery(self.report)
        self._own_spine = Spine(self.run_turn, limits.user_turns, limits.system_turns)
        self.spine = spine or self._own_spine
        self._host = Host(self, plugins, without, only)
        self.plugins = self._host.plugins
        self._stack: AsyncExitStack | None = None
        self._submitted: set[asyncio.Task[Reply]] = set()
        self._running: set[asyncio.Task[Reply]] = set()
        self._holds_stream = False

    async def __aenter__(self) -> Self:
        LANGUAGE.set(self.settings.language)
        async with AsyncExitStack() as stack:
            await self._host.start(stack)
            self._stack = stack.pop_all()
        running = [plugin for plugin in self.plugins.values() if plugin.state == "on"]
        self._holds_stream = any(plugin.flag("holds_stream") for plugin in running)
        return self

    async def __aexit__(self, *error: object) -> None:
        LANGUAGE.set(self.settings.language)
        stack, self._stack = self._stack, None
        async with stack or AsyncExitStack():
            await self._own_spine.close()
            for task in self._submitted:
                asyncio.get_running_loop().call_soon(task.cancel)
            await asyncio.gather(*self._submitted, return_exceptions=True)

    async def run(self, text: str, *, session: str | None = None, **fields: Any) -> Reply:
        """Run one turn. A failed turn is a reply too, with its `status` and `error`."""
        return await self.submit(self.request(text, session=session, **fields))

    def request(self, text: str, *, session: str | None = None, **fields: Any) -> TurnRequest:
        """A request with this Raven's workspace and mode, in a new session unless one is named."""
        if session is None:
            session = f"{self.clock.now():%Y%m%d-%H%M%S}-{new_id()[:6]}"
        workspace = _folder(fields.pop("workspace")) if "workspace" in fields else self.workspace
        fields.setdefault("rights", Rights(self.settings.mode))
        return TurnRequest(text=well_formed(text), session=session, workspace=workspace, **fields)

    def submit(self, request: TurnRequest) -> asyncio.Task[Reply]:
        """The one way in, for every origin. Await the task for the reply, or cancel it."""
        LANGUAGE.set(self.settings.language)  # another Raven may have spoken in this task since
        self._require_running()
        check_session_name(request.session)
        if len(request.text) > MAX_MESSAGE_CHARACTERS:
            raise ConfigError(
                tr("A message may hold {most:,} characters at most.", most=MAX_MESSAGE_CHARACTERS)
            )
        if not (request.text.strip() or request.images):
            raise ConfigError(tr("The message is empty."))
        task = asyncio.create_task(self._dispatch(request))
        self._submitted.add(task)
        task.add_done_callback(self._submitted.discard)
        return task

    async def run_turn(self, request: TurnRequest, control: Control) -> Reply:
        """What a scheduler calls when a request's time has come."""
        LANGUAGE.set(self.settings.language)
        if task := asyncio.current_task():
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        return await runner.run_turn(Turn(self, request, control))

    async def idle(self) -> None:
        """Wait until all that was submitted here, or runs here, has ended."""
        while busy := {task for task in self._submitted | self._running if not task.done()}:
            await asyncio.wait(busy)

    def command_in(self, text: str) -> slash.SlashCommand | None:
        """The slash command that a person's message calls, if it calls one."""
        if not text.startswith("/"):
            return None
        name, *argument = text.split(maxsplit=1)
        command = self.slash_commands.get(name[1:])
        return command if command and (command.takes_text or not argument) else None

    async def stop(self, session: str) -> bool:
        """Cancel the session's running turn. False if there is none."""
        return await self.spine.stop(session)

    async def delete_session(self, name: str) -> bool:
        """Delete a session, and what plugins keep about it. False if there is none."""
        if deleted := await self.service(SESSIONS).delete(name):
            await in_thread(shutil.rmtree, output_folder(self.home, name), ignore_errors=True)
            await self.emit(SessionDeleted(name))
        return deleted

    async def call_tool(self, name: str, /, **arguments: Any) -> str:
        """Run a tool as a model would, gates included, and return the text that it would see."""
        LANGUAGE.set(self.settings.language)
        self._require_running()
        turn = Turn(self, self.request("", session="call_tool"))
        toolset = self.tools.toolset(turn.request.rights)
        call = toolset.unwrap(ToolCall(f"call_{new_id()}", name, arguments))
        return (await self.tools.execute(call, toolset, turn)).text

    async def deliver(self, reply: Reply, turn: Turn) -> Reply:
        """Send a further reply of a turn, through `after_send` like its last one."""
        reply = await runner.outbound(replace(reply, final=False), turn)
        await self.delivery.send(turn.request.actor, reply, turn)
        return reply

    def find(self, key: Service[T]) -> T | None:
        found: Any = self.services.get(key, self.defaults.get(key))
        return found  # type: ignore[no-any-return]

    def service(self, key: Service[T]) -> T:
        if (found := self.find(key)) is None:
            text = tr(
                "No running plugin provides the {name} service. See `raven plugins list`.",
                name=key.name,
            )
            raise RavenError(text)
        return found

    @property
    def clock(self) -> Clock:
        return self.service(CLOCK)

    async def emit(self, event: Event, turn: Turn | None = None) -> None:
        if self._holds_stream and isinstance(event, TextDelta | ReasoningDelta):
            return
        for listener in () if event.internal else self.listeners:
            listener(event, turn)
        if turn and not event.internal:
            await self.delivery.show(event, turn)
        await self.hooks.announce(event, turn=turn, raven=self)

    async def report(self, plugin: str, what: str, error: BaseException, turn: Turn | None) -> None:
        """Log a plugin's fault and tell the person. A fault in the telling is only logged."""
        text = tr("Plugin {plugin}: {what}: {why}", plugin=plugin, what=what, why=explain(error))
        log_warning(self, english(text), error, plugin=plugin)
        if not _reporting.get():
            token = _reporting.set(True)
            try:
                await self.emit(Notice(text, plugin=plugin), turn)
            finally:
                _reporting.reset(token)

    async def _dispatch(self, request: TurnRequest) -> Reply:
        if request.origin == Origin.USER and (command := self.command_in(request.text)):
            argument = "".join(request.text.split(maxsplit=1)[1:])
            outcome = await runner.run_command(command, argument, Turn(self, request))
            if isinstance(outcome, Reply):
                return outcome
            request = replace(request, text=well_formed(outcome))
        try:
            reply = await self.hooks.first("dispatch_turn", Reply, request=request, raven=self)
            return reply or await self.spine.dispatch(request)
        except Exception as error:
            log_warning(self, "A turn could not be dispatched", error, turn=request.id)
            return Turn(self, request).reply("", "failed", explain(error), "internal")

    def _require_running(self) -> None:
        if self._stack is None:
            raise RavenError(
                tr("This Raven is not running. Use it inside `async with Raven() as raven:`.")
            )


def _folder(path: StrPath) -> Path:
    with suppress(OSError, ValueError):  # a current folder that was deleted, or a NUL
        if (folder := Path(os.path.expanduser(path)).resolve()).is_dir():
            return folder
    raise ConfigError(tr("The workspace {path} is not a folder.", path=os.fspath(path)))

"""What lies behind the socket: the methods of each generation, events, and questions."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from raven_broker import BROKER, Answer, Question
from raven_control.connection import CHANNEL, Connection
from raven_control.errors import Code, RpcError
from raven_control.method import Method, document
from raven_control.methods import Methods
from raven_control.rpc import encode
from raven_gateway import Gateway
from raven_kernel import (
    Event,
    Json,
    Raven,
    RavenError,
    Reply,
    Turn,
    TurnStarted,
    explain,
    suggest,
    tr,
)


@dataclass(frozen=True)
class InterimReply(Event):
    """A turn or a command has something to say before its last reply."""

    reply: Reply


class Plane:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.methods = Methods(gateway)
        own = {**self.methods.by_name(), "rpc.discover": self.discover}
        self._own = {name: Method(function) for name, function in own.items()}
        self._added: dict[str, Method] = {}
        self._added_by: weakref.ref[Raven] | None = None
        self.connections: set[Connection] = set()

    async def call(self, name: str, params: Json | list[Any]) -> Any:
        # Without asking any plugin, so that `status` and `stop` work while one hangs.
        methods = self._own if name in self._own else await self._all()
        if name not in methods:
            text = tr("There is no method {name!r}.", name=name[:100])
            raise RpcError(Code.METHOD_NOT_FOUND, f"{text} {suggest(name, methods)}")
        try:
            return await methods[name](params)
        except RavenError as error:
            code = error.code if isinstance(error, RpcError) else Code.REFUSED
            raise RpcError(code, self.methods.masked(str(error))) from error
        except (Exception, SystemExit) as error:
            await self._gateway.raven.report(CHANNEL, name, error, None)
            raise RpcError(Code.INTERNAL_ERROR, self.methods.masked(explain(error))) from error

    async def discover(self) -> Json:
        """This OpenRPC document."""
        return document(await self._all())

    def hear(self, event: Event, turn: Turn | None) -> None:
        ours = isinstance(event, TurnStarted) and event.request.actor.channel == CHANNEL
        if ours and turn and (broker := turn.raven.find(BROKER)):
            broker.attach(self, CHANNEL)  # of whichever generation has taken the turn
        if turn is None:
            self._publish(event)
            return
        request = turn.request
        chat = request.actor.chat if request.actor.channel == CHANNEL else None
        self._publish(event, request.session, request.id, chat)

    async def send(self, chat: str, reply: Reply) -> None:
        """As the channel's outlet. A turn's last reply is the result of its call."""
        if not reply.final:
            self._publish(InterimReply(reply), reply.session, reply.trace, chat)

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        return await self._gateway.questions.ask(question, turn) if self.connections else None

    def _publish(
        self,
        event: Event,
        session: str | None = None,
        turn: str | None = None,
        chat: str | None = None,
    ) -> None:
        frame = None
        for each in self.connections:
            if each.subscription and each.subscription.covers(event, session, chat):
                each.send(frame := frame or _notification(event, session, turn))

    async def _all(self) -> dict[str, Method]:
        raven = self._gateway.raven
        if not (self._added_by and self._added_by() is raven):
            self._added, self._added_by = await self._collect(raven), weakref.ref(raven)
        return self._own | self._added

    async def _collect(self, raven: Raven) -> dict[str, Method]:
        added: dict[str, Method] = {}
        offers: list[tuple[str, Any]] = await raven.hooks.by_plugin(
            "control_methods",
            Mapping,
            gateway=self._gateway,
            raven=raven,
        )
        for plugin, offered in offers:
            for name, function in offered.items():
                try:
                    if name in self._own or name in added or name.startswith("rpc."):
                        raise RavenError(tr("That name is taken."))
                    document({name: (method := Method(function))})
                    added[name] = method
                except Exception as error:
                    what = tr("the method {name} is left out", name=name)
                    await raven.report(plugin, what, error, None)
        return added


def _notification(event: Event, session: str | None, turn: str | None) -> str:
    about = {"type": event.type, "session": session, "turn": turn}
    try:
        data = to_jsonable_python(event, fallback=lambda each: getattr(each, "__dict__", None))
        return encode(method="event", params={**about, "data": data})
    except Exception:  # a plugin's event may hold anything, and must not fail its turn
        return encode(method="event", params={**about, "data": None})

"""What lies behind the socket: the methods of each generation, events, and questions."""

import weakref
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from raven_broker import BROKER, Answer, Question
from raven_control.connection import CHANNEL, Connection
from raven_control.errors import Code, RpcError
from raven_control.method import Method, document
from raven_control.methods import Methods
from raven_control.rpc import encode
from raven_gateway import Gateway
from raven_kernel import Event, Json, Raven, RavenError, Turn, TurnStarted, explain, suggest, tr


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
        frame = None
        for each in self.connections:
            if each.subscription and each.subscription.covers(event, turn):
                each.send(frame := frame or _notification(event, turn))

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        return await self._gateway.questions.ask(question, turn) if self.connections else None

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


def _notification(event: Event, turn: Turn | None) -> str:
    request = turn and turn.request
    about = {
        "type": event.type,
        "session": request and request.session,
        "turn": request and request.id,
    }
    try:
        data = to_jsonable_python(event, fallback=lambda each: getattr(each, "__dict__", None))
        return encode(method="event", params={**about, "data": data})
    except Exception:  # a plugin's event may hold anything, and must not fail its turn
        return encode(method="event", params={**about, "data": None})

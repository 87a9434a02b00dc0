"""A gateway with the `matrix` channel, and a model for it."""

import asyncio

from raven_gateway import Gateway
from raven_kernel import Message, ModelResponse, Provider, Raven, TextDelta
from support.gateway import open_door
from support.plugins import plugin


class Parrot(Provider):
    """It says `heard TEXT`. While `go` is clear it stops after the first word."""

    name = "parrot"

    def __init__(self):
        self.go, self.answers = asyncio.Event(), {}
        self.go.set()

    async def complete(self, request, emit):
        text = request.messages[-1].text
        if not self.go.is_set():
            await emit(TextDelta("heard"))
            await self.go.wait()
        return ModelResponse(Message("assistant", self.answers.get(text, f"heard {text}")))


class Bot:
    """`heard` has each message that reached admission, unless `access` is what admits."""

    def __init__(self, **settings):
        self.settings, self.model, self.heard, self.notices = settings, Parrot(), [], []

    def texts(self):
        return [each.text for each in self.heard]

    def gateway(self, access=False, admits=lambda message: True, **options):
        async def register_providers():
            return [self.model]

        async def admit_message(channel, message, raven):
            self.heard.append(message)
            if (message.private or message.addressed) and admits(message):
                return await open_door().admit_message(channel, message, raven)
            return None

        def listener(event, turn):
            if event.type == "notice":
                self.notices.append(event.text)

        door = [] if access else [plugin("door", admit_message)]
        return Gateway(
            plugins=["matrix", plugin("provider", register_providers), *door],
            only=["sessions"],
            without=["control"] if access else ["access", "control"],
            settings={"model": "parrot/one", **self._table()},
            listener=listener,
            **options,
        )

    async def finding(self, probe=True):
        """The doctor's first."""
        async with Raven(plugins=["matrix"], only=[], settings=self._table()) as raven:
            found = dict(await raven.hooks.by_plugin("diagnose", list, raven=raven, probe=probe))
        return next(each for some in found.values() for each in some if each.subject == "matrix")

    def _table(self):
        return {f"plugins.matrix.{key}": value for key, value in self.settings.items()}


def health(gateway):
    return gateway.lines["matrix"].status()["health"]

"""Takes messages in, and sees to it that each is answered once, whatever happens to the process."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from raven_channels import Letter, WithAttachments, answer_key
from raven_gateway.attaching import attach
from raven_gateway.line import letter_of
from raven_gateway.specs import Handled
from raven_kernel import SESSIONS, Incoming, RavenError, Reply, TurnRequest, explain, tr

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

# A message that brings the process down must not do so for ever.
MOST_RESTARTS = 20


class Inbox:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway, self._mailbox = gateway, gateway.mailbox
        self._open: dict[str, bool] = {}
        """Each request that has no reply yet, and whether an earlier process had it."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._taking: set[asyncio.Task[None]] = set()
        self.closing = False

    def __contains__(self, id: str) -> bool:
        return id in self._open

    async def take(self, channel: str, message: Incoming) -> None:
        """Returns once the message is on disk. A poll that is given up meanwhile loses nothing."""
        task = asyncio.create_task(self._take(channel, message))
        self._taking.add(task)
        task.add_done_callback(self._taking.discard)
        await asyncio.shield(task)

    async def recover(self) -> None:
        store = self._gateway.raven.service(SESSIONS)
        turn_of: dict[str, dict[str, str]] = {}
        for request, restarts in await self._mailbox.unanswered():
            if request.session not in turn_of:
                try:
                    turn_of[request.session] = (await store.read(request.session)).turn_of
                except RavenError:  # its turn will fail, and say why
                    turn_of[request.session] = {}
            if turn_of[request.session].get(request.id, request.id) != request.id:
                await self._mailbox.answer(request.id)  # it joined a turn, and shares that reply
            elif text := self._why_not_again(request, restarts):
                self._open[request.id] = True
                await self._settle(request, Reply(text=text, session="", trace=request.id))
            else:
                self._start(request, resumed=True)

    async def answer(self, reply: Reply, channel: str, letter: Letter) -> None:
        if self.closing and reply.status == "cancelled":
            return  # the next start takes it up again
        if self._open[reply.trace] and letter.preview is None:
            letter = replace(letter, preview="")
        worth_sending = letter.text or letter.files
        await self._mailbox.answer(reply.trace, (channel, letter) if worth_sending else None)
        del self._open[reply.trace]
        self._gateway.wake(channel, letter.chat)

    async def idle(self) -> None:
        while busy := {task for task in self._taking | self._tasks if not task.done()}:
            await asyncio.wait(busy)

    def _why_not_again(self, request: TurnRequest, restarts: int) -> str:
        if restarts > MOST_RESTARTS:
            return tr("Raven stopped each time that it tried your message, and has given up.")
        # A command has no log to go on from, and a second /undo would undo more.
        if (command := self._gateway.raven.command_in(request.text)) and not command.expands:
            return tr(
                "Raven restarted during /{name}. If it has not taken effect, send it again.",
                name=command.name,
            )
        return ""

    async def _take(self, channel: str, message: Incoming) -> None:
        id = answer_key(channel, message)
        if await self._mailbox.has_seen(id):
            return
        outcome = await self._admit(channel, message)
        files = message.attachments if isinstance(message, WithAttachments) else ()
        if isinstance(outcome, TurnRequest) and not (files or outcome.images):
            questions = self._gateway.questions
            outcome = await questions.take_answer(outcome.actor, message.text) or outcome
        match outcome:
            case TurnRequest() as request:
                session = await self._mailbox.session_of(request.session)
                request = replace(request, id=id, session=session)
                request = await attach(request, files) if files else request
                if await self._mailbox.receive(id, request):
                    self._start(request)
            case Handled(text):
                reply = (channel, Letter(message.chat, id, text)) if text else None
                await self._mailbox.receive(id, None, reply)
                self._gateway.wake(channel, message.chat)

    async def _admit(self, channel: str, message: Incoming) -> TurnRequest | Handled | None:
        """What can be mended, such as a damaged list, leaves the message with the platform.

        Any other fault may be about this message alone, and must not hold up those behind it.
        """
        raven = self._gateway.raven
        try:
            return await raven.hooks.first(
                "admit_message",
                TurnRequest | Handled,  # type: ignore[arg-type]
                channel=channel,
                message=message,
                raven=raven,
            )
        except (RavenError, OSError):
            raise
        except Exception as error:
            text = tr("A message was dropped: {why}", why=explain(error))
            self._gateway.tell(text, source=channel)
            return None

    def _start(self, request: TurnRequest, resumed: bool = False) -> None:
        if self.closing:
            return
        self._open[request.id] = resumed
        outcome: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        try:
            outcome = self._gateway.submit(request)
        except RavenError as error:
            outcome.set_result(Reply(text=str(error), session="", trace=request.id))
        task = asyncio.create_task(self._see_through(request, outcome))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _see_through(self, request: TurnRequest, outcome: asyncio.Future[Reply]) -> None:
        reply = await outcome
        while request.id in self._open and not (self.closing and reply.status == "cancelled"):
            try:
                await self._settle(request, reply)
            except RavenError as error:
                self._gateway.tell(str(error))
                if self.closing:
                    return
                await self._gateway.clock.sleep(5)

    async def _settle(self, request: TurnRequest, reply: Reply) -> None:
        """For a request whose reply has not come by way of its channel's outlet."""
        if reply.trace != request.id:  # it joined a turn
            reply = Reply(session=reply.session, trace=request.id)
        await self.answer(reply, request.actor.channel, letter_of(request.actor.chat, reply))

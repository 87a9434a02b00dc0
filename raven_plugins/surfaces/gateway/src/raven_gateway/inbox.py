"""Takes messages in, and sees to it that each is answered once, whatever happens to the process."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raven_channels import Letter, WithAttachments, answer_key
from raven_gateway.downloads import Downloads
from raven_gateway.line import letter_of
from raven_gateway.mailbox import Waiting
from raven_gateway.specs import Admitted, Handled
from raven_kernel import SESSIONS, Incoming, RavenError, Reply, TurnRequest, explain, tr

if TYPE_CHECKING:
    from raven_gateway.service import Gateway

# A message that brings the process down must not do so for ever.
MOST_RESTARTS = 20
REVIEW_SECONDS = 1


@dataclass
class Unanswered:
    """With `lost_preview`, its chat may show a preview whose id is not known."""

    request: TurnRequest
    account: str
    lost_preview: bool = False
    outcome: asyncio.Future[Reply] | None = None
    withdrawn: bool = False


class Inbox:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway, self._mailbox = gateway, gateway.mailbox
        self.downloads = Downloads(gateway.mailbox)
        self._open: dict[str, Unanswered] = {}
        self._unstored: dict[str, tuple[str, str]] = {}
        """The chat of each reply that the mailbox has refused, oldest first."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._taking: dict[str, asyncio.Task[None]] = {}
        self._reviewing: asyncio.Task[None] | None = None
        self.closing = False

    def __contains__(self, id: str) -> bool:
        return id in self._open

    async def take(self, channel: str, message: Incoming) -> None:
        """Returns once the message is on disk. A poll that is given up meanwhile loses nothing."""
        id = answer_key(channel, message)
        if not (task := self._taking.get(id)):
            task = self._taking[id] = asyncio.create_task(self._take(id, channel, message))
            task.add_done_callback(lambda _: self._taking.pop(id))
        await asyncio.shield(task)

    async def recover(self) -> None:
        store = self._gateway.raven.service(SESSIONS)
        turn_of: dict[str, dict[str, str]] = {}
        for waiting in await self._mailbox.unanswered():
            request = waiting.request
            if request.session not in turn_of:
                try:
                    turn_of[request.session] = (await store.read(request.session)).turn_of
                except RavenError:  # its turn will fail, and say why
                    turn_of[request.session] = {}
            if turn_of[request.session].get(request.id, request.id) != request.id:
                await self._mailbox.answer(request.id)  # it joined a turn, and shares that reply
                continue
            self._open[request.id] = each = Unanswered(request, waiting.account, lost_preview=True)
            text = self._why_not_again(waiting)
            if not await self.is_still_admitted(request.id) or text:
                await self._settle(request, Reply(text=text, session="", trace=request.id))
            else:
                self._start(each)

    async def answer(self, reply: Reply, channel: str, letter: Letter) -> None:
        each = self._open[reply.trace]
        if each.withdrawn:
            letter = Letter(letter.chat, letter.key)
        elif self.closing and reply.status == "cancelled":
            return  # the next start takes it up again
        if each.lost_preview and letter.preview is None:
            letter = replace(letter, preview="")
        each.lost_preview = letter.preview is not None  # for the next attempt, if this one fails
        try:
            await self._store(reply.trace, channel, letter)
        except RavenError:
            self._unstored[reply.trace] = channel, letter.chat
            raise
        self._unstored.pop(reply.trace, None)
        del self._open[reply.trace]
        self.downloads.drop(reply.trace)
        self._gateway.wake(channel, letter.chat)

    def lose_previews(self, channel: str) -> None:
        for each in self._open.values():
            each.lost_preview |= each.request.actor.channel == channel

    async def is_still_admitted(self, id: str) -> bool:
        """While that cannot be judged, what has been let in stays in."""
        if not (each := self._open.get(id)):
            return True
        if each.account:
            raven = self._gateway.raven
            with suppress(RavenError, OSError):
                verdict = await raven.hooks.first(
                    "is_still_admitted",
                    bool,
                    account=each.account,
                    request=each.request,
                    raven=raven,
                )
                each.withdrawn |= verdict is False
        return not each.withdrawn

    async def idle(self) -> None:
        while busy := {each for each in (*self._taking.values(), *self._tasks) if not each.done()}:
            await asyncio.wait(busy)

    async def close(self) -> None:
        await self.idle()
        self.downloads.drop_all()
        if self._reviewing:
            self._reviewing.cancel()

    async def _store(self, id: str, channel: str, letter: Letter) -> None:
        if next((k for k, v in self._unstored.items() if v == (channel, letter.chat)), id) != id:
            raise RavenError(tr("A reply waits for an earlier one, which could not be stored."))
        async with self._gateway.parcels.sealed(letter) as sealed:
            worth_sending = sealed.text or sealed.files
            await self._mailbox.answer(id, (channel, sealed) if worth_sending else None)

    def _why_not_again(self, waiting: Waiting) -> str:
        if waiting.restored:
            return tr(
                "Raven was restored from a backup. If a message of yours has had no answer, "
                "send it again."
            )
        if waiting.restarts > MOST_RESTARTS:
            return tr("Raven stopped each time that it tried your message, and has given up.")
        # A command has no log to go on from, and a second /undo would undo more.
        command = self._gateway.raven.command_in(waiting.request.text)
        if command and not command.expands:
            return tr(
                "Raven restarted during /{name}. If it has not taken effect, send it again.",
                name=command.name,
            )
        return ""

    async def _take(self, id: str, channel: str, message: Incoming) -> None:
        """What can be mended, such as a damaged list, leaves the message with the platform.

        Any other fault may be about this message alone, and must not hold up those behind it.
        """
        try:
            if not await self._mailbox.has_seen(id):
                await self._admit(id, channel, message)
        except Exception as error:
            self.downloads.drop(id)
            if isinstance(error, RavenError | OSError):
                raise
            text = tr("A message was dropped: {why}", why=explain(error))
            self._gateway.tell(text, source=channel)

    async def _admit(self, id: str, channel: str, message: Incoming) -> None:
        raven, account = self._gateway.raven, ""
        outcome: TurnRequest | Admitted | Handled | None = await raven.hooks.first(
            "admit_message",
            TurnRequest | Admitted | Handled,  # type: ignore[arg-type]
            channel=channel,
            message=message,
            raven=raven,
        )
        if isinstance(outcome, Admitted):
            account, outcome = outcome.account, outcome.request
        files = message.attachments if isinstance(message, WithAttachments) else ()
        if isinstance(outcome, TurnRequest) and not (files or outcome.images):
            questions = self._gateway.questions
            outcome = await questions.take_answer(outcome.actor, message.text) or outcome
        match outcome:
            case TurnRequest() as request:
                session = await self._mailbox.session_of(request.session)
                request = replace(request, id=id, session=session)
                request = await self.downloads.begin(request, files)
                if await self._mailbox.receive(id, request, None, account):
                    self._start(Unanswered(request, account))
            case Handled(text):
                letter = Letter(message.chat, id, self._gateway.masked(text))
                await self._mailbox.receive(id, None, (channel, letter) if text else None)
                self._gateway.wake(channel, message.chat)

    def _start(self, each: Unanswered) -> None:
        if self.closing:
            return
        self._open[each.request.id] = each
        each.outcome = asyncio.get_running_loop().create_future()
        try:
            each.outcome = self._gateway.submit(each.request)
        except RavenError as error:
            each.outcome.set_result(Reply(text=str(error), session="", trace=each.request.id))
        task = asyncio.create_task(self._see_through(each.request, each.outcome))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if each.account and (self._reviewing is None or self._reviewing.done()):
            self._reviewing = asyncio.create_task(self._review())

    async def _review(self) -> None:
        """Rights are taken away by another process, which tells nobody."""
        while self._open:
            await asyncio.sleep(REVIEW_SECONDS)
            for id, each in list(self._open.items()):
                if each.outcome and not (each.withdrawn or await self.is_still_admitted(id)):
                    each.outcome.cancel()

    async def _see_through(self, request: TurnRequest, outcome: asyncio.Future[Reply]) -> None:
        await asyncio.wait([outcome])
        reply = Reply.cancelled(request) if outcome.cancelled() else outcome.result()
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

"""The channel. A chat is `ADDRESS/THREAD`, or a bare address for the thread that Raven begins."""

import asyncio
import re
import sqlite3
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from ssl import SSLContext
from typing import TYPE_CHECKING

from raven_channels import Letter, Transport, Undeliverable, WithAttachments
from raven_email import imap, smtp
from raven_email.content import read_content
from raven_email.heading import OLDEST_DAYS, Heading, read_heading
from raven_email.ledger import Ledger, Place, Thread
from raven_email.loops import DAY, PAUSE_MINUTES, Fate
from raven_email.proof import prove
from raven_email.quoting import split_signature
from raven_email.settings import ADDRESS, Settings
from raven_email.trouble import Refused, Undecided
from raven_kernel import Incoming, explain, in_thread, tr, visible

if TYPE_CHECKING:
    from raven_gateway import Gateway

READING_SECONDS = 45
FIRST_WAIT = 0.5
PASSING = (sqlite3.Error, PermissionError, MemoryError)


class Email(Transport):
    greets_strangers = False
    encloses_files = True

    def __init__(self, settings: Settings, gateway: "Gateway") -> None:
        self._settings, self._gateway, self._clock = settings, gateway, gateway.clock
        self._ledger = Ledger(gateway.home, settings, gateway.clock)
        self.stall_seconds = settings.poll_seconds + imap.CALL_SECONDS + READING_SECONDS

    async def receive(self) -> AsyncIterator[Incoming]:
        settings, ledger, wait = self._settings, self._ledger, FIRST_WAIT
        async with imap.opened(settings.imap, settings.folder, self._tls) as folder:
            while True:
                news = await in_thread(self._catch_up, folder)
                self.beat()
                for uid in await in_thread(ledger.unread):
                    try:
                        if message := await self._read(folder, uid):
                            yield message
                    except Refused as why:
                        self._tell(tr("Mail {uid} is ignored: {why}.", uid=uid, why=why))
                    except Undecided as why:
                        if await self._put_off(uid, why):
                            continue
                    await in_thread(ledger.done, uid)
                    news = True
                    self.beat()
                if news:
                    wait = FIRST_WAIT
                elif folder.idles:
                    # The library misses news that comes with the very start of an IDLE. Mail
                    # comes in bursts, so the waits begin short.
                    await in_thread(folder.idle, wait := min(wait, settings.poll_seconds))
                    wait *= 2
                else:
                    await self._clock.sleep(settings.poll_seconds)

    async def post(self, chat: str, text: str, key: str) -> str:
        return await self.enclose(chat, text, (), key)

    async def upload(self, chat: str, file: Path, key: str) -> None:
        await self.enclose(chat, "", [file], key)

    async def enclose(self, chat: str, text: str, files: Sequence[Path], key: str) -> str:
        settings, ledger, chat = self._settings, self._ledger, chat.lower()
        to = re.sub(r"/[0-9a-f]+\Z", "", chat)
        if not ADDRESS.fullmatch(to):
            raise Undeliverable(tr("{chat!r} is no e-mail address.", chat=chat))
        mark = sha256(ascii((chat, key)).encode()).hexdigest()[:32]
        id = f"<{mark}@{settings.address.partition('@')[2]}>"
        if await in_thread(ledger.has_sent, id):
            return id
        thread = await in_thread(ledger.thread, chat)
        subject = thread.subject or tr("Message from {name}", name=settings.name)
        thread = Thread(subject, thread.references)

        async def send(room: int) -> None:
            mail = smtp.compose(settings, to, thread, id, self._clock.now())
            content = await in_thread(smtp.fill, mail, text, files, room)
            async with smtp.submitted(settings, self._tls, to, content):
                await in_thread(ledger.sent, id, to, chat, thread)

        try:
            await send(smtp.MOST_FILE_BYTES)
        except smtp.TooLarge:
            if not files:
                raise
            await send(room=0)
        return id

    @cached_property
    def _tls(self) -> SSLContext:
        return self._settings.tls(self._gateway.raven.config.file.parent)

    def _catch_up(self, folder: imap.Folder) -> bool:
        """Lists new mail as unread, and says whether there is any."""
        (validity, last), place = folder.look(), self._ledger.place()
        now = self._clock.now().timestamp()
        if place is None:
            self._ledger.advance(Place(validity, last, now), [])
        elif place.validity != validity:
            # The server has renumbered its mail. The gateway knows which of these it has had.
            recent = folder.since(max(place.began, now - OLDEST_DAYS * DAY))
            self._ledger.advance(Place(validity, last, place.began), recent, anew=True)
        elif last > place.uid:
            self._ledger.advance(Place(validity, last, place.began), folder.after(place.uid))
        else:
            return False
        return True

    async def _read(self, folder: imap.Folder, uid: int) -> Incoming | None:
        if not (mail := await in_thread(folder.fetch, uid, self.beat)):
            return None
        try:
            async with asyncio.timeout(READING_SECONDS):
                message, fate = await in_thread(self._understand, mail)
        except (Refused, Undecided):
            raise
        except Exception as error:
            why = tr("it cannot be read: {why}", why=explain(error))
            # A full disk may pass. What a parser trips over will not.
            raise (Undecided if isinstance(error, PASSING) else Refused)(why) from error
        if fate == "taken":
            return message
        if fate != "left":
            await self._gateway.post("email", Letter(message.chat, message.id, _apology(fate)))
        text = tr(
            "{sender} writes as often or as alike as an autoresponder. See mails_per_hour",
            sender=message.person,
        )
        raise Refused(text)

    def _understand(self, mail: imap.Mail) -> tuple[Incoming, Fate]:
        settings, ledger = self._settings, self._ledger
        heading = read_heading(mail.raw, settings.address, self._clock.now().timestamp())
        prove(mail.raw, heading, settings.authserv_id)
        known = ledger.chat_of(heading)
        parties = settings.name, settings.address, heading.name, heading.sender
        text, files = read_content(mail.raw, heading.subject, known is not None, parties)
        if not (text or files):
            raise Refused(tr("it says nothing new"))
        chat = known or f"{heading.sender}/{heading.id[:12]}"
        text = self._unsigned(text, heading, self._awaits_approval(chat))
        # Several files may come with the same words.
        words = "" if files else text
        chat, fate = ledger.enter(heading, chat, words, mail.arrived, settings.mails_per_hour)
        if self._awaits_approval(chat) and text[:1] != "/" and ledger.is_overtaken(heading, chat):
            # Mail is slow: a yes to an earlier request must not grant the one that waits now.
            text = f"(This answers an earlier mail.)\n{text}"
        message = WithAttachments(
            text, chat, heading.sender, name=heading.name, id=heading.id, attachments=files
        )
        return message, fate

    def _unsigned(self, text: str, heading: Heading, approving: bool) -> str:
        """A yes or a command must stand alone. Elsewhere a signature is harmless, and stays.

        Lines below the name may be a condition, unless an ordinary mail has ended with them too.
        """
        words, below = split_signature(text, (heading.name, heading.sender.partition("@")[0]))
        if approving or text.startswith("/"):
            is_usual = not below or self._ledger.knows_signature(heading.sender, below)
            return words if is_usual and "\n" not in words else text
        if below:
            self._ledger.note_signature(heading.sender, below)
        return text

    def _awaits_approval(self, chat: str) -> bool:
        return any(
            each.question.kind == "approval" and each.turn.request.actor.chat == chat
            for each in list(self._gateway.questions.pending.values())
        )

    async def _put_off(self, uid: int, why: Undecided) -> bool:
        failing = await in_thread(self._ledger.put_off, uid)
        if failing > DAY:
            self._tell(tr("Mail {uid} is ignored: {why}.", uid=uid, why=why))
        elif not failing:
            self._tell(tr("Mail {uid} will be tried again: {why}.", uid=uid, why=why))
        self.beat()
        return failing <= DAY

    def _tell(self, text: str) -> None:
        self._gateway.tell(visible(text), source="email")


def _apology(fate: Fate) -> str:
    if fate == "too alike":
        return tr(
            "Raven has left this mail unread: it says the same as your last ones, as an "
            "autoresponder would. Send it again in other words."
        )
    return tr(
        "Raven has left this mail unread: so many have gone back and forth that it may be "
        "answering an autoresponder. It reads none of yours for {minutes} minutes. "
        "Send it again after that.",
        minutes=PAUSE_MINUTES,
    )

"""Decides what becomes of one message."""

import re

from raven_access import groups, guests, linking
from raven_access.names import can_be_typed, digest
from raven_access.pairing import ask_to_join
from raven_access.roster import editing, load
from raven_access.sender import Sender, display_name
from raven_access.settings import Settings
from raven_access.state import state_of
from raven_channels import WithAttachments, escaped
from raven_gateway import GATEWAY, Admitted, Handled
from raven_kernel import Busy, ConfigError, Incoming, Raven, Rights, TurnRequest, in_thread, tr

CHATS_KEPT = 5
# What follows a code may be a mail's signature.
LINK = re.compile(r"\s*`?/link(?:\s+(\S+)|\s*$)")


class Admission:
    """A result of `None` drops the message, and leaves nothing on disk."""

    def __init__(self, channel: str, message: Incoming, raven: Raven, settings: Settings) -> None:
        self._channel, self._message = channel, message
        self._raven, self._settings = raven, settings
        self._gateway, self._roster = raven.service(GATEWAY), load(raven.home)
        self._account, self._chat = f"{channel}:{message.person}", f"{channel}:{message.chat}"

    async def decide(self) -> Admitted | Handled | None:
        message = self._message
        sender = Sender.of(self._channel, message, self._roster, self._settings)
        await self._track_private_chat(sender)
        if not message.private:
            await linking.use_up(message.text, self._raven)  # others have seen it
            return await self._in_group(sender) if sender else None
        if not message.person or {self._account, self._chat} & {*self._roster.blocked}:
            return None
        if sender:
            return await self._within_limits(sender)
        return await self._redeem() or await self._greet()

    async def _track_private_chat(self, sender: Sender | None) -> None:
        """A chat is the owner's own until somebody else turns out to be in it."""
        is_own = bool(sender and sender.role == "owner" and self._message.private)
        if is_own == (self._chat in self._roster.private_chats) or not can_be_typed(self._chat):
            return

        def work() -> None:
            with editing(self._raven.home) as roster:
                chats = roster.private_chats
                chats.pop(self._chat, None)
                if is_own:
                    chats[self._chat] = self._account
                    for old in [k for k, v in chats.items() if v == self._account][:-CHATS_KEPT]:
                        del chats[old]

        await in_thread(work)

    async def _greet(self) -> Handled | None:
        name = display_name(self._message)
        if not (code := await ask_to_join(self._account, name, self._raven, group=False)):
            return None
        self._announce(self._account)
        line = self._gateway.lines.get(self._channel)
        if line and not getattr(line.postman.transport, "greets_strangers", True):
            return None
        text = tr(
            "I do not know you yet. My owner can let you in with `raven pair approve {code}`. "
            "Then send your message again.",
            code=code,
        )
        return Handled(text)

    def _announce(self, address: str) -> None:
        text = tr("{address!r} asks to be let in. See `raven pair list`.", address=address)
        self._gateway.tell(text, source="access")

    async def _in_group(self, sender: Sender) -> Admitted | Handled | None:
        message = self._message
        if self._chat not in self._roster.allowed_groups(self._settings):
            if message.addressed and await ask_to_join(self._chat, "", self._raven, group=True):
                self._announce(self._chat)
            return None
        if message.addressed:
            return await self._within_limits(sender)
        return await self._gateway.questions.take_answer(sender.actor, message.text, aside=True)

    async def _within_limits(self, sender: Sender) -> Admitted | Handled | None:
        message, settings = self._message, self._settings
        files = isinstance(message, WithAttachments) and message.attachments
        if not (message.text.strip() or message.images or files):
            return None
        limits = settings.owner_limits if sender.role == "owner" else settings.guest_limits
        allowance = state_of(self._raven).allowances[sender.actor.person]
        if len(message.text) <= limits.characters and not (files or message.images):
            if message.text.strip() == "/stop" and await self._stop(sender):
                return Handled(tr("Stopped."))
            if not LINK.match(message.text) and (
                answer := await self._gateway.questions.take_answer(sender.actor, message.text)
            ):
                return answer
        why = allowance.refusal(message.text, limits, self._raven.clock.now().timestamp())
        if why is not None:
            return Handled(why) if why else None
        return await self._command(sender) or Admitted(self._request(sender), sender.account)

    async def _stop(self, sender: Sender) -> bool:
        """Whether it stopped a turn. In a group, the owner stops the guests' too."""
        conversations = [sender.conversation]
        if sender.role == "owner" and not sender.actor.private:
            conversations.append(groups.other_conversation(sender.actor))
        sessions = [await self._gateway.mailbox.session_of(each) for each in conversations]
        return any([await self._raven.stop(each) for each in sessions])

    async def _command(self, sender: Sender) -> Handled | None:
        text, raven = self._message.text, self._raven
        link = LINK.match(text)
        if sender.role == "guest" and (
            answer := guests.answer_to_command("/link" if link else text, raven, self._settings)
        ):
            return Handled(answer)
        if text.strip() == "/new" and not sender.actor.private:
            await self._renew_group(sender)
        if not (link or text.strip() == "/unlink"):
            return None
        if not sender.actor.private:
            return Handled(tr("Accounts are linked and unlinked only in a private chat."))
        if not link:
            return Handled(await linking.leave(sender, raven, self._settings))
        if link[1]:
            return await self._redeem() or Handled(linking.wrong_code())
        return Handled(await linking.invite(sender, raven))

    async def _renew_group(self, sender: Sender) -> None:
        """The command itself renews the sender's side. The owner's renews the guests' too."""
        overheard, mailbox = state_of(self._raven).overheard, self._gateway.mailbox
        overheard.pop(sender.conversation, None)
        if sender.role == "owner":
            overheard.pop(other := groups.other_conversation(sender.actor), None)
            session = await mailbox.session_of(other)
            await mailbox.renew(session, digest(self._chat, self._message.id)[:12])
            await self._raven.stop(session)

    async def _redeem(self) -> Handled | None:
        link = LINK.match(self._message.text)
        if not (link and link[1] and (invitation := await linking.use_up(link[1], self._raven))):
            return None
        try:
            await linking.accept(invitation, self._account, self._raven, self._settings)
        except ConfigError as error:
            return Handled(escaped(str(error)))
        news = tr("{account} is now linked to you.", account=escaped(self._account))
        await self._gateway.say(invitation.account.partition(":")[0], invitation.chat, news)
        return Handled(tr("Linked. Your conversation goes on here."))

    def _request(self, sender: Sender) -> TurnRequest:
        message, raven = self._message, self._raven
        if not (message.private or message.text.startswith("/")):
            groups.hear_person(sender.actor, display_name(message), message.text, raven)
        is_owner = sender.role == "owner"
        return raven.request(
            message.text,
            session=sender.conversation,
            images=message.images,
            actor=sender.actor,
            rights=Rights(raven.settings.mode)
            if is_owner
            else guests.rights(raven, self._settings),
            busy=Busy.INJECT,
        )

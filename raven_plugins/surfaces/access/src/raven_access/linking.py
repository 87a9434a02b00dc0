"""Makes one person of several accounts."""

import re
from datetime import timedelta

from raven_access.names import digest, new_code, plain_code
from raven_access.roster import Invitation, Link, Roster, editing, load
from raven_access.sender import Sender
from raven_access.settings import Settings
from raven_kernel import ConfigError, Raven, in_thread, tr

MINUTES = 10
CODE = re.compile(r"(?i)(?<![a-z0-9])(?:[a-z0-9]{4}-?){3}[a-z0-9]{4}(?![a-z0-9])")


def join(roster: Roster, first: str, other: str, conversation: str, settings: Settings) -> None:
    """`other` becomes the person that `first` is."""
    role, link = roster.role_of(first, settings), roster.link_of(first, settings)
    if role is None or other in roster.blocked:
        account = other if role else first
        raise ConfigError(tr("{account} is not allowed in.", account=account))
    if first == other:
        raise ConfigError(tr("That is the same account. A link needs another one."))
    if roster.link_of(other, settings):
        raise ConfigError(tr("{account} is linked already. Unlink it first.", account=other))
    if role == "guest" and roster.role_of(other, settings) != "guest":
        raise ConfigError(tr("A guest can link only an account that is a guest's already."))
    roster.drop_request(other)
    roster.unlink(other)
    if link := roster.link_of(first, settings):
        link.accounts.append(other)
    else:
        roster.unlink(first)
        roster.links.append(Link(accounts=[first, other], role=role, conversation=conversation))


async def invite(sender: Sender, raven: Raven) -> str:
    """Each account has one code at a time, of 80 bits."""
    code, now = new_code(4), raven.clock.now()
    invitation = Invitation(
        account=sender.account,
        chat=sender.actor.chat,
        role=sender.role,
        conversation=sender.conversation,
        expires=now + timedelta(minutes=MINUTES),
    )

    def add() -> None:
        with editing(raven.home) as roster:
            roster.invitations = {
                key: each
                for key, each in roster.invitations.items()
                if each.expires > now and each.account != sender.account
            } | {_key(code): invitation}

    await in_thread(add)
    return tr(
        "Within {minutes} minutes, send me this from your other account, in a private chat:\n\n"
        "`/link {code}`\n\nWhoever sends it is taken for you, so give it to nobody.",
        minutes=MINUTES,
        code=code,
    )


async def use_up(text: str, raven: Raven) -> Invitation | None:
    """Ends each code in the text, and gives what one stood for. A wrong code costs no write."""
    if not (known := load(raven.home).invitations):
        return None

    def take(keys: set[str]) -> list[Invitation]:
        with editing(raven.home) as roster:
            return [roster.invitations.pop(key) for key in keys & roster.invitations.keys()]

    keys = {_key(code) for code in CODE.findall(text)} & known.keys()
    taken = await in_thread(take, keys) if keys else []
    return next((each for each in taken if each.expires > raven.clock.now()), None)


async def accept(invitation: Invitation, account: str, raven: Raven, settings: Settings) -> None:
    def work() -> None:
        with editing(raven.home) as roster:
            if roster.role_of(invitation.account, settings) != invitation.role:
                raise ConfigError(wrong_code())
            join(roster, invitation.account, account, invitation.conversation, settings)

    await in_thread(work)


async def leave(sender: Sender, raven: Raven, settings: Settings) -> str:
    def work() -> str:
        with editing(raven.home) as roster:
            if not roster.link_of(sender.account, settings):
                return tr("This account is not linked.")
            roster.unlink(sender.account)
            if roster.role_of(sender.account, settings):
                return tr("Unlinked. This account has its own conversation again.")
            return tr("Unlinked. This account was allowed only by its link, and is so no longer.")

    return await in_thread(work)


def wrong_code() -> str:
    return tr("That code is wrong, used or too old. Send /link from the other account again.")


def _key(code: str) -> str:
    return digest(plain_code(code))

"""Who has sent a message, and where."""

from dataclasses import dataclass

from raven_access.names import group_conversation, private_conversation
from raven_access.roster import Roster
from raven_access.settings import Role, Settings
from raven_kernel import Actor, Incoming

LONGEST_NAME = 80


@dataclass(frozen=True)
class Sender:
    account: str
    chat: str
    actor: Actor
    conversation: str

    @classmethod
    def of(
        cls, channel: str, message: Incoming, roster: Roster, settings: Settings
    ) -> "Sender | None":
        """`None` for a stranger."""
        account, chat = f"{channel}:{message.person}", f"{channel}:{message.chat}"
        if not (role := roster.role_of(account, settings)):
            return None
        link = roster.link_of(account, settings)
        person = "owner" if role == "owner" else link.accounts[0] if link else account
        if not message.private:
            conversation = group_conversation(chat, role)
        else:
            conversation = link.conversation if link else private_conversation(chat, account, role)
        actor = Actor(person, role, channel, message.chat, message.private)
        return cls(account, chat, actor, conversation)

    @property
    def role(self) -> Role:
        return self.actor.role


def display_name(message: Incoming) -> str:
    return "".join(filter(str.isprintable, message.name[:LONGEST_NAME]))

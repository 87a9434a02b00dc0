"""Codes that people type, and the names of conversations."""

import re
import secrets
from hashlib import sha256

from raven_access.settings import Role

# 32 signs, without those that look like others.
ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
LONGEST_NAME = 100
LONGEST_ADDRESS = 500


def new_code(blocks: int) -> str:
    """Each block holds 20 bits."""
    return "-".join("".join(secrets.choice(ALPHABET) for _ in range(4)) for _ in range(blocks))


def plain_code(typed: str) -> str:
    return re.sub(r"[\W_]", "", typed).upper()


def can_be_typed(address: str) -> bool:
    """Any other is not listed: with an unseen character, it could pass for somebody else's."""
    return len(address) <= LONGEST_ADDRESS and address.isprintable()


def digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:24]


def private_conversation(chat: str, account: str, role: Role) -> str:
    """A guest who gets into somebody's thread must not get its history too."""
    return _name(chat) if role == "owner" else _name(f"guest/{chat}", account)


def group_conversation(chat: str, role: Role) -> str:
    """Guests have their own, since the owner's holds what tools gave and the group never saw."""
    return _name(f"group/{chat}" if role == "owner" else f"group-guests/{chat}")


def _name(wanted: str, *more: str) -> str:
    """A `#` is kept for the digest, and a `~` for `/new`, so that no id spells another's name."""
    plain = "".join(c if c.isprintable() and c not in "#~" else "_" for c in wanted[:LONGEST_NAME])
    return plain if plain == wanted and not more else f"{plain[:75]}#{digest(wanted, *more)}"

"""What `raven pair` and the gateway have recorded: gateway/access.json in the home."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from raven_access.settings import Role, Settings
from raven_kernel import ConfigError, explain, open_private, tr, write_private

FORMAT = 1


class Request(BaseModel, defer_build=True):
    """An account or a group that waits for the owner. `name` is whatever the sender chose."""

    address: str
    name: str
    group: bool
    expires: AwareDatetime


class Link(BaseModel, defer_build=True):
    """Accounts of one person. It holds while the first of them has that role in its own right."""

    accounts: list[str]
    role: Role
    conversation: str


class Invitation(BaseModel, defer_build=True):
    """What a code from `/link` stands for."""

    account: str
    chat: str
    role: Role
    conversation: str
    expires: AwareDatetime


class Roster(BaseModel, defer_build=True):
    """`chats` may be written to, and so may `private_chats`, which gives each one's account.

    `requests` are kept by their code, and `invitations` by their code's digest.
    """

    version: int = FORMAT
    accounts: dict[str, Role] = {}
    blocked: list[str] = []
    groups: list[str] = []
    chats: list[str] = []
    private_chats: dict[str, str] = {}
    links: list[Link] = []
    requests: dict[str, Request] = {}
    invitations: dict[str, Invitation] = {}

    def role_of(self, account: str, settings: Settings) -> Role | None:
        link = self.link_of(account, settings)
        return link.role if link else self.own_role(account, settings)

    def own_role(self, account: str, settings: Settings) -> Role | None:
        if account in self.blocked:
            return None
        if account in settings.owners:
            return "owner"
        return "guest" if account in settings.guests else self.accounts.get(account)

    def link_of(self, account: str, settings: Settings) -> Link | None:
        link = next((each for each in self.links if account in each.accounts), None)
        if not link or account in self.blocked:
            return None
        if self.own_role(link.accounts[0], settings) != link.role:
            return None
        # Only the owner can bring an account in by a link.
        return link if link.role in ("owner", self.own_role(account, settings)) else None

    def everybody(self, settings: Settings) -> dict[str, Role]:
        linked = (account for link in self.links for account in link.accounts)
        known = (*settings.owners, *settings.guests, *self.accounts, *linked)
        return {each: role for each in known if (role := self.role_of(each, settings))}

    def allowed_groups(self, settings: Settings) -> list[str]:
        return self._unblocked(*settings.groups, *self.groups)

    def allowed_chats(self, settings: Settings) -> list[str]:
        return self._unblocked(*settings.chats, *self.chats)

    def owners_chats(self, settings: Settings) -> list[str]:
        chats = self.private_chats.items()
        return self._unblocked(*(k for k, v in chats if self.role_of(v, settings) == "owner"))

    def waiting(self, now: datetime) -> dict[str, Request]:
        return {code: each for code, each in self.requests.items() if each.expires > now}

    def unlink(self, account: str) -> None:
        """Without its first account, a link ends for all."""
        self.links = [each for each in self.links if each.accounts[0] != account]
        for link in self.links:
            link.accounts = [each for each in link.accounts if each != account]
        self.links = [each for each in self.links if len(each.accounts) > 1]

    def drop_request(self, address: str) -> None:
        self.requests = {k: v for k, v in self.requests.items() if v.address != address}

    def forget(self, address: str) -> None:
        self.accounts.pop(address, None)
        for listed in (self.blocked, self.groups, self.chats):
            listed[:] = [each for each in listed if each != address]
        self.private_chats = {k: v for k, v in self.private_chats.items() if address not in (k, v)}
        self.invitations = {k: v for k, v in self.invitations.items() if v.account != address}
        self.drop_request(address)
        self.unlink(address)

    def _unblocked(self, *addresses: str) -> list[str]:
        return [each for each in dict.fromkeys(addresses) if each not in self.blocked]


def load(home: Path) -> Roster:
    """As it is on disk now, so that `raven pair` counts at once. Do not change it."""
    file = _file(home)
    try:
        return _parse(file.read_bytes(), file)
    except FileNotFoundError:
        return Roster()
    except (OSError, ValueError, KeyError, TypeError) as error:
        # It may hold blocks, so it is never passed over.
        why = explain(error).splitlines()[0]
        text = tr("{file} cannot be read ({why}). Mend it, or delete it.", file=file, why=why)
        raise ConfigError(text) from None


@contextmanager
def editing(home: Path) -> Iterator[Roster]:
    """It may wait for another process, so a gateway does this in a thread."""
    import portalocker  # `raven --help` loads this module

    file = _file(home)
    with open_private(file.with_suffix(".lock"), "ab") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)
        before = load(home).model_dump()
        yield (roster := Roster.model_validate(before))
        if (after := roster.model_dump()) != before:
            write_private(file, json.dumps(after, indent=2, default=datetime.isoformat).encode())


def _file(home: Path) -> Path:
    return home / "gateway" / "access.json"


@lru_cache(maxsize=1)
def _parse(content: bytes, file: Path) -> Roster:
    if (stored := json.loads(content))["version"] > FORMAT:
        raise ConfigError(tr("{file} was written by a newer Raven. Upgrade to use it.", file=file))
    return Roster.model_validate(stored)

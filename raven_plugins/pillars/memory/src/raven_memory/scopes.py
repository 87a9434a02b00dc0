"""Whose memory a turn may use, and where it is kept."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from raven_kernel import Actor, open_private

OWNER = "owner"
POLL_SECONDS = 0.005


def digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:20]


def scope_of(actor: Actor) -> str:
    """A group has a memory of its own, and sees none of its members'."""
    if not actor.private:
        return _named("chat", actor.channel, actor.chat)
    if actor.person == OWNER and actor.role == "owner":
        return OWNER
    return _named("person", actor.person)


def _named(kind: str, *names: str) -> str:
    """The words help a person to find the folder. The digest tells the names apart."""
    words = re.findall("[a-z0-9]+", " ".join(names).lower()[:30])
    return "-".join([kind, *words, digest(*names)])


@dataclass(frozen=True)
class Layout:
    home: Path

    @property
    def queue(self) -> Path:
        return self.home / "user_memory" / "queue"

    @property
    def cache(self) -> Path:
        return self.home / "cache" / "memory"

    def folder(self, scope: str) -> Path:
        top = self.home / "user_memory"
        return top if scope == OWNER else top / "scopes" / scope

    def profile(self, scope: str) -> Path:
        return self.folder(scope) / "profile" / "user.md"

    def episodes(self, scope: str) -> Path:
        return self.folder(scope) / "episodic" / "episodes.md"

    @asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[None]:
        """Writers take turns, in one process and across them."""
        import portalocker

        with open_private(self.cache / "locks" / name, "ab") as file:
            while True:
                try:
                    portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
                    break
                except portalocker.AlreadyLocked:
                    await asyncio.sleep(POLL_SECONDS)
            yield

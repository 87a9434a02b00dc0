"""The rules that approvals and `raven permissions` have added: permissions.json in the home."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from raven_kernel import ConfigError, Turn, open_private, tr
from raven_permissions.rules import Rule
from raven_permissions.settings import Settings

VERSION = 1
SESSION_GRANT_SECONDS = 30 * 24 * 3600
Effect = Literal["allow", "deny"]


@dataclass(frozen=True)
class Entry:
    """Without a workspace or a session, it holds in all of them."""

    effect: Effect
    rule: Rule
    workspace: str | None = None
    session: str | None = None
    added: float = field(default_factory=time.time, compare=False)

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "rule": str(self.rule)}

    @property
    def expired(self) -> bool:
        return self.session is not None and time.time() - self.added > SESSION_GRANT_SECONDS


def rules_for(effect: Effect, turn: Turn, settings: Settings) -> list[Rule]:
    """The file is read once a turn, and again whenever it has changed."""
    try:
        status = os.stat(f"{turn.raven.home}/permissions.json")
        stamp = status.st_ino, status.st_mtime_ns
    except FileNotFoundError:
        return list(getattr(settings, effect))
    read_at, entries = turn.state.get("permissions", (None, []))
    if read_at != stamp:
        entries = [
            each
            for each in load(turn.raven.home)
            if each.workspace in (None, str(turn.workspace))
            and each.session in (None, turn.request.session)
        ]
        turn.state["permissions"] = stamp, entries
    return [*getattr(settings, effect), *(each.rule for each in entries if each.effect == effect)]


def load(home: Path) -> list[Entry]:
    path = home / "permissions.json"
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise ConfigError(
                tr("{file} was written by a newer Raven. Upgrade to use it.", file=path)
            )
        entries = [Entry(**{**each, "rule": Rule.parse(each["rule"])}) for each in stored["rules"]]
        if any(each.effect not in ("allow", "deny") for each in entries):
            raise ValueError(tr("an effect is allow or deny"))
        return [each for each in entries if not each.expired]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        # It may hold denies, so it is never passed over.
        raise ConfigError(
            tr("{file} cannot be read ({why}). Mend it, or delete it.", file=path, why=error)
        ) from None


def forget_session(home: Path, session: str) -> None:
    """A later session of the same name must not inherit its grants."""
    if any(each.session == session for each in load(home)):
        with editing(home) as entries:
            entries[:] = [each for each in entries if each.session != session]


@contextmanager
def editing(home: Path) -> Iterator[list[Entry]]:
    import portalocker

    with open_private(home / "permissions.lock", "ab") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)
        yield (entries := load(home))
        rules = [each.as_json() for each in dict.fromkeys(entries)]
        with open_private(fresh := home / "permissions.new", "w") as file:
            json.dump({"version": VERSION, "rules": rules}, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(home / "permissions.json")

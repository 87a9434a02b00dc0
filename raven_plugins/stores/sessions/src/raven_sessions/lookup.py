"""Finds a session by what a person typed, in whichever store is in use."""

from collections.abc import Collection, Sequence
from itertools import count

from raven_kernel import ConfigError, SessionInfo, SessionStore, suggest, tr
from raven_sessions.store import FileStore

MOST_NAMES_SHOWN = 5


def find(typed: str, known: Sequence[SessionInfo]) -> SessionInfo:
    """By its full name, or by a start that no other name has."""
    found = [each for each in known if each.name == typed]
    found = found or [each for each in known if typed and each.name.startswith(typed)]
    if len(found) > 1:
        text = tr("{count} sessions start with {name!r}:", count=len(found), name=typed)
        raise ConfigError(f"{text} {_some([each.name for each in found])}")
    if not found:
        raise unknown(typed, [each.name for each in known])
    return found[0]


def unknown(typed: str, names: Collection[str]) -> ConfigError:
    text = tr("There is no session {name!r}.", name=typed)
    if longer := [name for name in names if typed and name.startswith(typed)]:
        return ConfigError(f"{text} {tr('Give the full name:')} {_some(longer)}")
    return ConfigError(f"{text} {suggest(typed, names)}")


def free_name(name: str, known: Sequence[SessionInfo]) -> str:
    taken = {each.name for each in known}
    return next(new for n in count(2) if (new := f"{name[:480]}-{n}") not in taken)


async def first_words(store: SessionStore, name: str) -> str:
    if isinstance(store, FileStore):
        first = await store.first_message(name)
    else:
        first = next(iter((await store.read(name)).messages), None)
    return first.text or first.context if first else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMES_SHOWN]) + (", ..." if names[MOST_NAMES_SHOWN:] else "")

"""Finds where a request first differs from the one before it, and who made it so."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raven_kernel import Message, tr
from raven_token_wise.cache.edits import WINDOW, Rewrite
from raven_token_wise.cache.outline import Head

NAMES_SHOWN = 5


class Break(NamedTuple):
    """`kept` counts the parts that still match: the tools, the system text, then each message.

    `at_fault` names the plugins that broke the prefix without that being their job.
    """

    who: str
    where: str
    kept: int
    at_fault: tuple[str, ...] = ()


def in_head(was: Head, now: Head) -> Break | None:
    if was.model != now.model:
        who = tr("A change of model, from {old} to {new},", old=was.model, new=now.model)
        return Break(who, tr("at the start"), 0)
    if _schemas(was) != _schemas(now):
        return _in_tools(was, now)
    if was.system != now.system:
        plugins = (
            _differing(was.instructions, now.instructions)
            or _differing(was.system_editors, now.system_editors)[:1]
        )
        who = _named(plugins) if plugins else tr("A change in the order of plugins")
        return Break(who, tr("in the system text"), 1, tuple(plugins))
    return None


def in_messages(index: int, suspects: Mapping[str, bool]) -> Break:
    """`suspects` says of each whether cutting is its job. While one's is, none is at fault."""
    plugins = [name for name in suspects if name != WINDOW]
    if plugins:
        who = _named(plugins)
    elif suspects:
        who = tr("The kernel's window fit")
    else:
        who = tr("A change to the stored history")
    where = tr("at message {number}", number=index + 1)
    return Break(who, where, 2 + index, () if any(suspects.values()) else tuple(plugins))


def suspects_for(
    was: Message, now: Message | None, rewrites: Sequence[Rewrite], earlier: Sequence[Rewrite]
) -> dict[str, bool]:
    """Who put `now` in the place of `was`: by a change in this step, or by one not made again."""
    found = [
        *(each for each in rewrites if each.removed(was)),
        *(each for each in reversed(earlier) if each.added(was)),
        *(each for each in reversed(rewrites) if each.added(now)),
        *(each for each in earlier if each.removed(now)),
        *(each for each in rewrites if was in each.before),
    ]
    return {each.who: each.deliberate for each in found[:1]}


def _in_tools(was: Head, now: Head) -> Break:
    names = _differing(dict(_schemas(was)), dict(_schemas(now)))
    owners = {str((was.tools | now.tools)[name][1]) for name in names} - {""}
    plugins = sorted({*was.tool_pickers, *now.tool_pickers} or owners)
    if was.rights != now.rights:
        plugins = []
    shown = ", ".join(names[:NAMES_SHOWN]) + (", ..." if names[NAMES_SHOWN:] else "")
    where = tr("in the tools ({names})", names=shown) if names else tr("in the order of the tools")
    return Break(_named(plugins) if plugins else tr("A change of tools"), where, 0, tuple(plugins))


def _schemas(head: Head) -> list[tuple[str, object]]:
    return [(name, digest) for name, (digest, _) in head.tools.items()]


def _differing(was: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    return [name for name in {**was, **now} if was.get(name) != now.get(name)]


def _named(plugins: Sequence[str]) -> str:
    return tr("The plugin {name}", name=" / ".join(plugins))

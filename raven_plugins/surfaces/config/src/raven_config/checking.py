"""Finds every fault in a tree of settings, where a run stops at the first."""

import shlex
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, create_model

from raven_config.keys import Key, dotted, find, merged, table_at, within
from raven_config.known import SWITCHES, Known
from raven_kernel import Fault as KernelFault
from raven_kernel import Json, nearest, read_table, suggest, tr

LATE_TABLES = ("plugins", "profiles")


class Fault(KernelFault):
    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.text}"


def faults(known: Known, tree: Json, near: Key = ()) -> list[Fault]:
    """All that a run would meet. With `near`, those of that key's table, even if it is off."""
    found: list[Fault] = []
    if not (len(near) > 2 and near[0] in LATE_TABLES):
        outline: Json = {
            key: {name: {} if isinstance(each, dict) else each for name, each in tables.items()}
            for key in LATE_TABLES
            if isinstance(tables := tree.get(key), dict)
        }
        found += _check(known.top, tree | outline, ())
        for service, name in table_at(tree, "services").items():
            if isinstance(name, str) and "${" not in name and name not in known.plugins:
                text = tr("no plugin {name!r} is installed.", name=name)
                found.append(Fault(("services", service), f"{text} {suggest(name, known.plugins)}"))
    for kind, check in (("plugins", _of_plugin), ("profiles", _of_profile)):
        for name, table in table_at(tree, kind).items():
            if isinstance(table, dict) and within((kind, name), near[:2]):
                found += check(known, tree, name, near)
    return found


def _of_plugin(known: Known, tree: Json, name: str, near: Key) -> Iterator[Fault]:
    table = table_at(tree, *(key := ("plugins", name)))
    off = table.get("enabled") is False
    switches = {each: value for each, value in table.items() if each in SWITCHES}
    fields: Any = dict.fromkeys(SWITCHES, (bool, True))
    yield from _check(create_model("Switches", **fields), switches, key)
    if name not in known.plugins:
        # What is turned off need not be installed, but a misspelling would leave it on.
        said = [tr("no plugin {name!r} is installed.", name=name)]
        if not table.get("uninstalled") and nearest(name, known.plugins, 0.75):
            said.append(suggest(name, known.plugins))
        if not off:
            said.append(
                tr("To install it, run: raven plugins install {name}", name=shlex.quote(name))
            )
        if said[1:]:
            yield Fault(key, " ".join(said))
    elif not off or (len(near) > 2 and near[2] not in SWITCHES):
        own = {each: value for each, value in table.items() if each not in SWITCHES}
        if model := known.model(name):
            yield from _check(model, own, key)


def _of_profile(known: Known, tree: Json, name: str, near: Key) -> Iterator[Fault]:
    table = table_at(tree, *(key := ("profiles", name)))
    changes = table_at(table, "set")
    yield from _check(known.profile, table | ({"set": {}} if changes else {}), key)
    if changes:
        base = {each: value for each, value in tree.items() if each != "profiles"}
        for fault in faults(known, merged(base, changes) | {"profiles": {}}, near[3:]):
            ours = find(changes, fault.key[:2]) is not None
            # A plugin that the profile brings as a file is known only once it is chosen.
            brought = f"{fault.key[-1]}.py" in str(table.get("plugins")) and len(fault.key) == 2
            if ours and not brought and fault not in faults(known, base, fault.key):
                yield Fault((*key, "set", *fault.key), fault.text, fault.kind)


def _check(model: type[BaseModel], table: Json, above: Key) -> list[Fault]:
    """The kernel's own check, so that the verdicts and the words are those of a run."""
    found = read_table(model, table)
    return (
        [Fault((*above, *e.key), e.text, e.kind) for e in found] if isinstance(found, list) else []
    )

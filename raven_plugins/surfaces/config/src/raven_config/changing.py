"""Sets and unsets one key. An edit answers for its own faults, not for the rest of the file's."""

import os
import re
from copy import deepcopy
from pathlib import Path

from raven_config.checking import Fault, faults
from raven_config.destinations import diverted
from raven_config.editing import editing, parse
from raven_config.keys import Key, dotted, find, table_at, within
from raven_config.known import Known
from raven_config.values import typed
from raven_kernel import VARIABLES, ConfigError, Json, key_destination, tr


def set_value(path: Path, dotted_key: str, text: str, keep_key: bool) -> list[str]:
    """Returns what the person should know."""
    known = Known()
    known.require(key := known.key(dotted_key))
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise ConfigError(tr("{key}: the value is not UTF-8 text.", key=dotted(key)))
    with editing(path) as file:
        before = deepcopy(file.tree)
        file.set(key, typed(known, key, text))
        old, new = faults(known, before, key), faults(known, file.tree, key)
        if refused := [each for each in new if _is_to_blame(known, file.tree, key, each, old, new)]:
            raise ConfigError("\n".join([*map(str, refused), tr("Nothing was changed.")]))
        _guard_keys(before, file.tree, keep_key)
    return [*warnings(new), *remarks(before, file.tree, [key])]


def unset_value(path: Path, dotted_key: str, keep_key: bool) -> list[str]:
    known = Known()
    key = known.key(dotted_key)
    with editing(path) as file:
        before = deepcopy(file.tree)
        if not file.unset(key):
            known.require(key)
            said = [tr("{file} does not set {key}.", file=path, key=dotted(key))]
            return said + remarks(before, before, [key])
        _guard_keys(before, file.tree, keep_key)
    said = [*warnings(faults(known, file.tree, key)), *remarks(before, file.tree, [key])]
    # A table without a heading of its own goes with its last key.
    plugin = known.plugins.get(str(key[1])) if key[0] == "plugins" and key[2:] else None
    if plugin and plugin.optional and find(parse(path, file.content()), key[:2]) is None:
        said.append(tr("The plugin {name} has no table now, and so is off.", name=plugin.name))
    return said


def warnings(found: list[Fault]) -> list[str]:
    return [tr("Still to mend: {fault}", fault=each) for each in found]


def remarks(before: Json, after: Json, changed: list[Key]) -> list[str]:
    """What the environment, and what the file still says, do to these changes."""
    given = {key: value for key, name in VARIABLES.items() if (value := os.environ.get(name))}
    said = [
        tr("{name} is set in the environment, and outranks the file's {key}.", name=name, key=key)
        for key, name in VARIABLES.items()
        if key in given and (key,) in changed
    ]
    if "api_key" in given and key_destination(before | given) not in (
        "",
        key_destination(after | given),
    ):
        said.append(tr("RAVEN_API_KEY is set in the environment, and now goes somewhere else."))
    if before.get("model") not in (None, after.get("model")):
        stale = ["context_window", "max_output_tokens"]
        if str(before["model"]).partition("/")[0] != str(after.get("model")).partition("/")[0]:
            stale.append("base_url")
        said += [
            tr("{key} is still set. If it was for the old model: raven config unset {key}", key=key)
            for key in stale
            if key in after and (key,) not in changed
        ]
    return said


def _is_to_blame(
    known: Known, tree: Json, key: Key, fault: Fault, old: list[Fault], new: list[Fault]
) -> bool:
    if fault.kind != "wrong":
        return False
    if within(fault.key, key):
        return True
    if not within(key, fault.key):
        return False
    if fault.key[-2:-1] == ("plugins",) and fault.key[-1] not in known.plugins:
        return True
    # A rule about a whole table. It may just have come to light, or rest on an unset variable.
    unsure = [*old, *(each for each in new if each.kind == "variable")]
    if any(within(each.key, fault.key) for each in unsure):
        return False
    # If it names a key that is not there yet, the table is being built up.
    absent = set(known.names(fault.key)) - table_at(tree, *fault.key).keys()
    return not absent & set(re.findall(r"\w+", fault.text))


def _guard_keys(before: Json, after: Json, keep_key: bool) -> None:
    for key, meant_for in () if keep_key else diverted(before, after).items():
        raise ConfigError(
            tr(
                "{key} was set for {place}, and would now go somewhere else. Nothing was changed. "
                "Run `raven config unset {key}` first, or add --keep-key if the key fits there.",
                key=dotted(key),
                place=meant_for,
            )
        )

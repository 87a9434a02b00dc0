"""Finds what a name on the command line stands for, and whether it guards anything."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from raven_kernel import ConfigError, Json, Plugin, tr
from raven_manager.distributions import Distributions, commands_in, normal, plugins_in
from raven_manager.ours import member_named
from raven_manager.targets import near


def distribution_named(name: str, known: Mapping[str, Plugin], installed: Distributions) -> str:
    """By one of its plugins, by its name in our catalogue, by its own, or by a command."""
    member = member_named(normal(name))
    candidates = [
        *(each for each in installed if name in plugins_in(installed[each])),
        member.distribution if member else normal(name),
        *(each for each in installed if name in commands_in(installed[each])),
    ]
    if found := next((each for each in candidates if each in installed), None):
        return found
    raise not_installed(name, known)


def not_installed(name: str, known: Mapping[str, Plugin]) -> ConfigError:
    hint = "" if member_named(normal(name)) else near(name, list(known))
    mend = tr("To install it, run: raven plugins install {name}", name=shlex.quote(name))
    text = tr("No plugin {name!r} is installed.", name=name)
    return ConfigError(" ".join(filter(None, (text, hint, mend))))


def is_guard(plugin: Plugin, table: Json) -> bool:
    """Its source is read and not run: a plugin is often turned off because its import does harm."""
    if plugin.required or table.get("required") is True:
        return True
    with suppress(OSError, ImportError, ValueError):
        file = _source_file(plugin) if plugin.distribution else Path(plugin.source)
        # As a function of the settings, it may hold once there are any.
        pattern = rb"^required\b[^=\n]*= *(?!False)\w" + rb"|^def required\b" * bool(table)
        return bool(re.search(pattern, file.read_bytes(), re.MULTILINE))
    return False


def _source_file(plugin: Plugin) -> Path:
    top, *inner = re.split(r"[\s:\[]", plugin.source)[0].split(".")
    file = Path(spec.origin or "" if (spec := find_spec(top)) else "")
    if not inner:
        return file
    module = file.parent.joinpath(*inner)
    return module / "__init__.py" if module.is_dir() else module.with_suffix(".py")

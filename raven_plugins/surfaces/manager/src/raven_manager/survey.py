"""Starts the plugins to see how they fare, even when the settings of some are wrong."""

import asyncio
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

from raven_kernel import KERNEL_API, ConfigError, Plugin, Raven

Options = dict[str, Any]


def survey(
    options: Options, look: Callable[[Raven], object] = lambda raven: None
) -> tuple[Raven, list[str]]:
    """A Raven that has run, and the faults in its settings. `look` sees it while it runs.

    A fault in one table stops the start, so each try sets one more aside.
    """
    faults: dict[tuple[str, str], str] = {}
    while True:
        raven = _without_tables(options, list(faults))
        try:
            _visit(raven, look)
            break
        except ConfigError as error:
            if not (table := _blamed(raven, str(error))) or table in faults:
                raise
            faults[table] = str(error)
    for (kind, name), fault in faults.items():
        if kind == "plugins" and name in raven.plugins:
            raven.plugins[name].state, raven.plugins[name].error = "failed", fault
    return raven, list(faults.values())


def import_only(plugin: Plugin, options: Options) -> Plugin:
    """A copy of the plugin, imported and not started: the kernel judges an empty one for it."""
    raven = Raven(config=options.get("config"))
    copy = Plugin(plugin.name, plugin.source, plugin.load)

    def load() -> object:
        copy.module = plugin.load()
        return SimpleNamespace(kernel_api=getattr(copy.module, "kernel_api", KERNEL_API))

    for table in (raven.plugins, raven.settings.plugins, raven.settings.services):
        table.clear()
    stand_in = raven.plugins[plugin.name] = Plugin(plugin.name, plugin.source, load)
    _visit(raven, lambda raven: None)
    copy.error, copy.seconds = stand_in.error, stand_in.seconds
    return copy


def _without_tables(options: Options, tables: list[tuple[str, str]]) -> Raven:
    known = Raven(**options).plugins if tables else {}
    off = [name for kind, name in tables if kind == "plugins" and name in known]
    raven = Raven(**{**options, "without": [*options.get("without", ()), *off]})
    for kind, name in tables:
        getattr(raven.settings, kind).pop(name, None)
    return raven


def _blamed(raven: Raven, message: str) -> tuple[str, str] | None:
    for kind in ("plugins", "services"):
        for name in (*getattr(raven.settings, kind), *(raven.plugins if kind == "plugins" else ())):
            if re.search(rf": {kind}\.{re.escape(name)}(?![\w-])", message):
                return kind, name
    return None


def _visit(raven: Raven, look: Callable[[Raven], object]) -> None:
    async def main() -> None:
        async with raven:
            look(raven)

    with redirect_stdout(sys.stderr):
        asyncio.run(main())

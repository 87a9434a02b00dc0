"""Decides which plugins are on, who provides each service, and what starts before what."""

import shlex
from collections.abc import Callable, Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from raven_kernel.config import Config
from raven_kernel.errors import ConfigError, nearest, suggest
from raven_kernel.language import tr
from raven_kernel.plugins import Plugin
from raven_kernel.services import SESSIONS, Service

Providers = dict[Service[Any], Plugin]


def select(
    known: dict[str, Plugin],
    config: Config,
    load: Callable[[Plugin], None],
    *,
    extra: Sequence[str],
    without: Collection[str],
    only: Collection[str] | None,
    safe_mode: bool,
) -> list[Plugin]:
    """Load the plugins that are on, and return them in the configured order."""
    named = [*extra, *(only or ())]
    switches = {name: each for name in config.settings.plugins if (each := config.switches(name))}
    dropped = {name for name, each in switches.items() if not (each.enabled or name in named)}
    dropped.update(without)
    for name in (name for name in (*switches, *named, *without) if name not in known):
        was_installed = name in switches and switches[name].uninstalled
        near = None if was_installed else nearest(name, known, 0.75)
        # What is turned off need not be installed, but a misspelling would leave it on.
        if (safe_mode and name not in named) or (name in dropped and not near):
            dropped.add(name)
            continue
        where = f"{config.locate(('plugins', name))}: " if name in switches else ""
        hint = f" {suggest(name, known)}" if near else ""
        mend = "" if name in dropped else f" {how_to_install(name)}"
        if where and mend and not near:
            mend += "\n" + tr(
                "To drop its table, run: raven config unset plugins.{name}", name=name
            )
        raise ConfigError(where + tr("no plugin {name!r} is installed.", name=name) + hint + mend)
    # The last mention decides the place: the unmentioned, the file's order, the options'.
    mentions = [*(name for name in known if not known[name].optional), *switches, *named]
    names = [name for name in reversed(dict.fromkeys(reversed(mentions))) if name not in dropped]
    for name in names:
        load(plugin := known[name])
        if name in switches and (required := switches[name].required) is not None:
            plugin.required = required
        for need in plugin.declared("requires"):
            if need in known and need not in names and need not in dropped:
                names.append(need)

    chosen = [known[name] for name in names]
    return chosen if only is None else _narrow(chosen, [*named, *config.settings.services.values()])


def how_to_install(name: str) -> str:
    return tr("To install it, run: raven plugins install {name}", name=shlex.quote(name))


def _narrow(candidates: list[Plugin], named: Collection[str]) -> list[Plugin]:
    """The named plugins, the required ones with all that they use, and what any of it needs."""
    kept = [
        plugin
        for plugin in candidates
        if plugin.name in named
        or plugin.required
        or hasattr(plugin.module, "register_providers")
        or SESSIONS in plugin.provides
    ]
    for plugin in kept:
        for need in plugin.declared("requires") + plugin.declared("uses") * plugin.required:
            kept += [p for p in candidates if need in (p.name, *p.provides) and p not in kept]
    return [plugin for plugin in candidates if plugin in kept]


def choose_providers(plugins: Sequence[Plugin], config: Config, safe_mode: bool) -> Providers:
    """A default provider yields to any other, and `[services]` settles a tie."""
    offers: dict[str, list[Plugin]] = {}
    for plugin in plugins:
        for key in plugin.provides:
            offers.setdefault(key.name, []).append(plugin)

    chosen: Providers = {}
    for name, wanted in config.settings.services.items():
        where = config.locate(("services", name))
        if safe_mode and wanted not in (plugin.name for plugin in offers.get(name, ())):
            continue
        if name not in offers:
            text = tr(
                "{where}: no plugin that is on provides it. {hint}",
                where=where,
                hint=suggest(name, offers),
            )
            raise ConfigError(text)
        if wanted not in (names := [plugin.name for plugin in offers[name]]):
            text = tr(
                "{where}: {name!r} does not provide it. {hint}",
                where=where,
                name=wanted,
                hint=suggest(wanted, names),
            )
            raise ConfigError(text)
        offers[name] = [offers[name][names.index(wanted)]]
    for name, offering in offers.items():
        key = Service[Any](name)
        names = [plugin.name for plugin in offering]
        rivals = [plugin for plugin in offering if key in plugin.declared("provides")]
        rivals = (
            rivals
            or [p for p in offering if not set(p.declared("yields_to")) & set(names)]
            or offering
        )
        if len(rivals) > 1:
            text = tr(
                "The plugins {plugins} each provide {name}. "
                'Choose one in {file}: [services] {name} = "{first}"',
                plugins=tr(" and ").join(each.name for each in rivals),
                name=name,
                file=config.file,
                first=rivals[0].name,
            )
            raise ConfigError(text)
        chosen[key] = rivals[0]
    return chosen


def start_order(plugins: Sequence[Plugin], providers: Providers) -> list[Plugin]:
    """The configured order, but each plugin after those that it requires or can use."""
    sources: dict[object, Plugin] = {plugin.name: plugin for plugin in plugins}
    sources.update(providers.items())
    graph = {
        plugin: [
            sources[need]
            for need in plugin.declared("requires") + plugin.declared("uses")
            if sources.get(need, plugin) is not plugin
        ]
        for plugin in plugins
    }
    try:
        (sorter := TopologicalSorter(graph)).prepare()
    except CycleError as cycle:
        circle = " -> ".join(plugin.name for plugin in cycle.args[1])
        raise ConfigError(
            tr("These plugins wait for each other: {circle}. Turn one off.", circle=circle)
        ) from None
    order: list[Plugin] = []
    ready: list[Plugin] = []
    while ready := sorted([*ready, *sorter.get_ready()], key=plugins.index):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order

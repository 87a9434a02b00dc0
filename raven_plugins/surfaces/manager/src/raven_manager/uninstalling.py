"""Takes distributions out of Raven's environment."""

import shlex
from collections.abc import Sequence

from raven_kernel import ConfigError, Raven, RavenError, tr
from raven_manager.distributions import needs, normal, plugins_in, scan
from raven_manager.installer import installer_for
from raven_manager.keepers import Keeper, keeper_of
from raven_manager.lookup import distribution_named
from raven_manager.ours import HARNESS, KERNEL
from raven_manager.switching import confirm_for_guards, forget
from raven_manager.talk import confirm, remark, say


def uninstall(names: Sequence[str], config: str | None, yes: bool) -> None:
    raven, installed = Raven(config=config), scan()
    for plugin in filter(None, map(raven.plugins.get, names)):
        if plugin.distribution is None:
            raise ConfigError(
                tr(
                    "{name} is your own file, {file}. Delete it yourself, "
                    "or run: raven plugins disable {name}",
                    name=shlex.quote(plugin.name),
                    file=plugin.source,
                )
            )
    going = sorted({distribution_named(name, raven.plugins, installed) for name in names})
    for name in going:
        if name in (HARNESS, KERNEL):
            raise ConfigError(
                tr("{name} is Raven itself, and is not removed from here.", name=name)
            )
        users = [
            other
            for other, each in installed.items()
            if other not in (*going, HARNESS) and name in (normal(n.name) for n in needs(each))
        ]
        if users:
            text = tr("{name} is needed by {users}.", name=name, users=", ".join(sorted(users)))
            raise RavenError(f"{text} " + tr("Uninstall those with it, or disable it."))
    plugins = [plugin for name in going for plugin in plugins_in(installed[name])]
    confirm_for_guards([raven.plugins[name] for name in plugins], raven, yes)
    if "raven-plugin-manager" in going:
        confirm(tr("This removes `raven plugins` itself."), yes)

    # A name that a file or another distribution also has keeps its settings.
    remaining = {file.stem for file in raven.home.glob("plugins/*.py")}
    remaining.update(*(plugins_in(each) for name, each in installed.items() if name not in going))
    defaults = {normal(n.name) for n in needs(installed[HARNESS])} if HARNESS in installed else ()
    with installer_for(installed) as installer:
        (keeper := keeper_of(installer)).remove(going)
    forget([name for name in plugins if name not in remaining], config)
    for name in going:
        say(tr("Uninstalled {name}.", name=name))
        if name in defaults and type(keeper) is not Keeper:
            remark(tr("It is one of the default set, so it returns when Raven is upgraded."))

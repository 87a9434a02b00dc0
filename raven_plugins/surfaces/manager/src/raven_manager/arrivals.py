"""Run after an install, with the settings file and the distributions: says how they fare."""

import shlex
import sys

from raven_kernel import Raven, RavenError, explain, installed, tr
from raven_manager.distributions import commands_in, plugins_in, scan
from raven_manager.survey import import_only, survey
from raven_manager.talk import say


def report(config: str, names: list[str]) -> bool:
    options = {"config": config or None}
    distributions, well = scan(), True
    known = Raven(config=config or None).plugins
    arrived = [plugin for name in names for plugin in plugins_in(distributions[name])]
    running = survey(options)[0].plugins if arrived else known
    for name in names:
        each = distributions[name]
        say(tr("Installed {name} {version}.", name=name, version=each.version))
        if not (plugins_in(each) or commands_in(each)):
            say(tr("It has no plugin or command for Raven."))
        for plugin in map(running.__getitem__, plugins_in(each)):
            error = import_only(plugin, options).error if plugin.state == "off" else plugin.error
            word = shlex.quote(plugin.name)
            if error:
                well = False
                say(tr("The plugin {name} does not load: {why}", name=word, why=error))
                say(tr("To remove it, run: raven plugins uninstall {name}", name=word))
            elif plugin.state == "on":
                say(tr("The plugin {name} is on.", name=word))
            else:
                say(
                    tr(
                        "The plugin {name} loads. To turn it on, run: raven plugins enable {name}",
                        name=word,
                    )
                )
        for command in commands_in(each):
            try:
                installed().select(group="raven.commands")[command].load()
                say(tr("It adds the command: raven {name}", name=command))
            except Exception as failure:
                well = False
                say(
                    tr(
                        "The command {name} failed to load: {why}",
                        name=command,
                        why=explain(failure),
                    )
                )
    return well


if __name__ == "__main__":
    try:
        sys.exit(not report(sys.argv[1], sys.argv[2:]))
    except RavenError as problem:
        sys.exit(tr("It is installed, but Raven does not start: {why}", why=problem))

"""Adds distributions to Raven's environment."""

import subprocess
import sys
from collections.abc import Sequence

from raven_kernel import RavenError, tr
from raven_manager.distributions import (
    Distributions,
    commands_in,
    needs,
    normal,
    plugins_in,
    scan,
)
from raven_manager.installer import installer_for
from raven_manager.keepers import keeper_of
from raven_manager.ours import Source, is_ours, members
from raven_manager.talk import remark
from raven_manager.targets import Target, name_from_origin, no_source, own_target, refuse_own


def install(
    targets: Sequence[Target], before: Distributions, source: Source | None, upgrade: bool
) -> list[str]:
    """The distributions that were asked for, and those that came along with plugins in them."""
    with installer_for(before) as installer:
        installer.hold(source, targets)
        try:
            if not (replaced := installer.replaced(targets, upgrade)):
                installer.install(targets, upgrade)
        except RavenError:
            absent = [each for name, each in members().items() if name not in before]
            if absent and (source is None or any(map(source.lacks, absent))):
                remark(no_source(source) + " " + tr("If one is needed, add --from PLACE."))
            raise
        if replaced:
            raise refuse_own(replaced[0])

        after, keeper = scan(), keeper_of(installer)
        new = sorted(after.keys() - before.keys())
        named = {target.name or name_from_origin(target, after): target for target in targets}
        asked = {name: each for name, each in named.items() if name in after and not is_ours(name)}
        changed = sorted({*asked, *new})
        if clashes := {name: why for name in changed if (why := _clash(name, after))}:
            keeper.remove(sorted({*clashes, *new}))
            raise RavenError(" ".join([*clashes.values(), tr("It has been removed again.")]))
        # Ours that only came along are recorded too, or a rebuild would seek them on an index.
        own = {n: own_target(members()[n], source) for n in new if source and n in members()}
        keeper.record(own | asked)
    return [name for name in changed if name in named or plugins_in(after[name])]


def install_pytest() -> None:
    """No tool records it: after a rebuild it is simply installed again."""
    targets = [Target("pytest>=8", "pytest")]
    with installer_for(scan()) as installer:
        installer.hold(None, targets)
        installer.install(targets, upgrade=False)


def report_arrivals(names: Sequence[str], config: str | None) -> bool:
    """Only a new process sees the environment as the next run will. False if one does not load."""
    command = [sys.executable, "-P", "-m", "raven_manager.arrivals", config or "", *names]
    return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0


def _clash(name: str, installed: Distributions) -> str | None:
    """Why this distribution cannot stand beside Raven's own."""
    for need in needs(installed[name]):
        if is_ours(other := normal(need.name)) and other in installed:
            have = installed[other].version
            if not need.specifier.contains(have, prereleases=True):
                return tr(
                    "{name} needs {need}, and this Raven has {have}.",
                    name=name,
                    need=need,
                    have=have,
                )
    for parts_in in () if is_ours(name) else (plugins_in, commands_in):
        taken = {part for each in filter(is_ours, installed) for part in parts_in(installed[each])}
        for part in taken.intersection(parts_in(installed[name])):
            return tr("{name} would take over Raven's own {part!r}.", name=name, part=part)
    return None

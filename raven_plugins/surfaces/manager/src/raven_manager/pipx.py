"""Keeps plugins in pipx's record of Raven's environment."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from raven_kernel import Json, RavenError, tr, write_private
from raven_manager.distributions import (
    Distributions,
    all_needs,
    commands_in,
    local_path,
    normal,
    origin_of,
    plugins_in,
    scan,
)
from raven_manager.installer import PREFIX, Installer, overrides_of
from raven_manager.ours import HARNESS, KERNEL, is_ours
from raven_manager.talk import remark
from raven_manager.targets import Target, extras_of

PIPX_RECORD = PREFIX / "pipx_metadata.json"


@dataclass
class Pipx:
    """`pipx reinstall` resolves injected wheels before Raven is there. So each is injected with
    options that keep it from seeking our parts on an index.
    """

    installer: Installer

    def record(self, targets: Mapping[str, Target]) -> None:
        installed = scan()
        root = all_needs([HARNESS], installed)
        defaults = sorted({KERNEL, *filter(is_ours, (normal(need.name) for need in root))})
        wheels = {}
        for name in (name for name in targets if name not in defaults):
            if origin_of(installed[name]).keys() & {"dir_info", "vcs_info"}:
                self._inject(name, targets[name])
            else:
                wheels[name] = targets[name]
        if self.installer.is_uv:
            self._inject_past(defaults, wheels, installed)
        else:
            self._inject_piecemeal(wheels, installed)

    def _inject_piecemeal(self, wheels: dict[str, Target], installed: Distributions) -> None:
        """pip can only leave out all that a wheel needs, so its libraries are injected too."""
        injected = _injected()
        wanted = [f"{name}[{','.join(extras_of(each.spec))}]" for name, each in wheels.items()]
        for name, url in _beyond_raven(wanted, installed).items():
            if name not in wheels and _is_library(name, injected, installed):
                pin = f" @ {url}" if url else f"=={installed[name].version}"
                wheels[name] = Target(str(local_path(url or "") or name + pin), name)
        for name, target in wheels.items():
            self._inject(name, target, "--pip-args=--no-deps")

    def _inject_past(
        self, defaults: list[str], wheels: dict[str, Target], installed: Distributions
    ) -> None:
        """On uv, pipx cannot replay --no-deps at all, and --override only for a local wheel."""
        file = PREFIX.parents[1] / f"{PREFIX.name}-overrides.txt"
        for name, target in wheels.items():
            if local_path(origin_of(installed[name]).get("url", "")):
                # For now it hides all of ours. In a replay, pipx binds those that it injected.
                others = [each for each in installed if is_ours(each) and each != name]
                write_private(file, overrides_of(others).encode())
                try:
                    self._inject(name, target, f"--pip-args=--override {file.as_uri()}")
                finally:
                    write_private(file, overrides_of(defaults).encode())
            else:
                _not_recorded(name)

    def remove(self, names: Sequence[str]) -> None:
        installed, injected = scan(), _injected()
        libraries = {name for name in injected if _is_library(name, injected, installed)}
        kept = _beyond_raven(injected.keys() - libraries - set(names), installed)
        unused = libraries & _beyond_raven(names, installed).keys() - kept.keys()
        if going := [injected[name]["package"] for name in injected.keys() & {*names, *unused}]:
            self._pipx("uninject", "--leave-deps", PREFIX.name, *sorted(going))
        if others := [name for name in names if name not in injected]:
            self.installer.uninstall(others)

    def _inject(self, name: str, target: Target, *options: str) -> None:
        # pipx records only what it installs itself, and its --force would fetch our parts anew.
        self.installer.uninstall([name], quiet=True)
        self.installer.hold(None, [target])
        try:
            self._pipx("inject", *options, PREFIX.name, *target.arguments)
        except RavenError:
            self.installer.install([target], upgrade=False)
            _not_recorded(name)

    def _pipx(self, *arguments: str) -> None:
        held = self.installer.holding_variables if arguments[0] == "inject" else {}
        self.installer.run([str(self.installer.pipx), *arguments], held)


def _not_recorded(name: str) -> None:
    remark(tr("pipx did not take {name}, so `pipx reinstall` will drop it.", name=name))


def _injected() -> dict[str, Json]:
    record = json.loads(PIPX_RECORD.read_bytes())
    return {normal(name): each for name, each in record["injected_packages"].items()}


def _is_library(name: str, injected: Mapping[str, Json], installed: Distributions) -> bool:
    """False for what the user asked for: a plugin, or an injection of their own."""
    if name not in injected:
        return True
    is_plugin = name in installed and plugins_in(installed[name]) + commands_in(installed[name])
    return "--no-deps" in injected[name]["pip_args"] and not is_plugin


def _beyond_raven(wanted: Iterable[str], installed: Distributions) -> dict[str, str | None]:
    """These and all that they need, but for what Raven brings; each with its URL, if it has one."""
    brought = {normal(need.name) for need in all_needs(filter(is_ours, installed), installed)}
    found: dict[str, str | None] = {}
    for need in all_needs(wanted, installed):
        if (name := normal(need.name)) in installed and name not in brought:
            found[name] = found.get(name) or need.url
    return found

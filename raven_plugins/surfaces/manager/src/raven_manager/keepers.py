"""pipx and `uv tool` rebuild an environment from their records, so a plugin must be in those."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import tomlkit

from raven_kernel import Json, RavenError, tr, write_private
from raven_manager.distributions import (
    Distributions,
    local_path,
    normal,
    origin_of,
    parse_requirement,
    scan,
)
from raven_manager.installer import PREFIX, Installer
from raven_manager.ours import HARNESS, is_ours, members
from raven_manager.talk import remark
from raven_manager.targets import Target, extras_of

PIPX_RECORD = PREFIX / "pipx_metadata.json"
UV_RECEIPT = PREFIX / "uv-receipt.toml"


class Keeper:
    """A plain environment, of which nobody keeps a record."""

    def __init__(self, installer: Installer) -> None:
        self.installer = installer

    def record(self, targets: Mapping[str, Target]) -> None:
        """They are installed already, and each is under the name of its distribution."""

    def remove(self, names: Sequence[str]) -> None:
        self.installer.uninstall(names)


class Pipx(Keeper):
    def record(self, targets: Mapping[str, Target]) -> None:
        # pipx records only what it installs itself, and its --force would fetch our parts anew.
        for name, target in targets.items():
            self.installer.uninstall([name], quiet=True)
            self.installer.hold(None, [target])
            try:
                self._pipx("inject", PREFIX.name, *target.arguments)
            except RavenError:
                self.installer.install([target], upgrade=False)
                remark(tr("pipx did not take {name}, so `pipx reinstall` will drop it.", name=name))

    def remove(self, names: Sequence[str]) -> None:
        record = json.loads(PIPX_RECORD.read_bytes())
        injected = {normal(name): name for name in record["injected_packages"]}
        if recorded := [injected[name] for name in names if name in injected]:
            self._pipx("uninject", "--leave-deps", PREFIX.name, *recorded)
        if others := [name for name in names if name not in injected]:
            super().remove(others)

    def _pipx(self, *arguments: str) -> None:
        held = self.installer.holding_variables if arguments[0] == "inject" else {}
        self.installer.run([str(self.installer.pipx), *arguments], held)


class UvTool(Keeper):
    """Adds to the receipt what `uv tool install --with` would.

    That command itself forgets every addition and option that it is not given again, and resolves
    Raven anew, which moves it to another commit or asks an index for its parts.
    """

    def record(self, targets: Mapping[str, Target]) -> None:
        installed = scan()
        with _requirements() as requirements:
            for name, target in targets.items():
                if not is_ours(name):
                    _replace(requirements, name, _receipt_entry(name, target, installed))
                elif name in members():
                    _set_extra(requirements, name, True, installed)

    def remove(self, names: Sequence[str]) -> None:
        super().remove(names)
        with _requirements() as requirements:
            for name in names:
                _replace(requirements, name, None)
                if name in members():
                    _set_extra(requirements, name, False, self.installer.installed)


def keeper_of(installer: Installer) -> Keeper:
    if UV_RECEIPT.exists():
        return UvTool(installer)
    if installer.pipx:
        return Pipx(installer)
    if PIPX_RECORD.exists():
        remark(tr("pipx is not on the PATH, so `pipx reinstall` will undo this change."))
    return Keeper(installer)


@contextmanager
def _requirements() -> Iterator[Any]:
    try:
        receipt: Any = tomlkit.parse(UV_RECEIPT.read_bytes())
        yield receipt["tool"]["requirements"]
        write_private(UV_RECEIPT, receipt.as_string().encode())
    except (OSError, KeyError, TypeError, tomlkit.exceptions.TOMLKitError) as error:
        raise RavenError(
            tr(
                "The change is made, but `uv tool upgrade` will undo it: {file}: {why}",
                file=UV_RECEIPT,
                why=error,
            )
        ) from None


def _replace(requirements: Any, name: str, entry: Json | None) -> None:
    for place in reversed(range(len(requirements))):
        if normal(requirements[place]["name"]) == name:
            del requirements[place]
    if entry:
        (table := tomlkit.inline_table()).update(entry)
        requirements.append(table)


def _set_extra(requirements: Any, name: str, wanted: bool, installed: Distributions) -> None:
    """As an extra of the root, one of our plugins moves with Raven when that is upgraded."""
    for root in (each for each in requirements if each["name"] == HARNESS):
        offered = set(installed[HARNESS].metadata.get_all("Provides-Extra", [])) - {"all"}
        extras = set(root.get("extras", ()))
        extras = offered if "all" in extras and not wanted else extras
        own = offered & {normal(members()[name].name)}
        if own:
            root["extras"] = sorted(extras | own if wanted else extras - own)


def _receipt_entry(name: str, target: Target, installed: Distributions) -> Json:
    entry: Json = {"name": name}
    if extras := extras_of(target.spec):
        entry["extras"] = extras
    if not (origin := origin_of(installed[name])):
        need = parse_requirement(target.spec)
        return entry | ({"specifier": str(need.specifier)} if need and need.specifier else {})
    url, path = origin["url"], local_path(origin["url"])
    inner = {"subdirectory": origin["subdirectory"]} if "subdirectory" in origin else {}
    if control := origin.get("vcs_info"):
        revision = {"rev": control["requested_revision"]} if "requested_revision" in control else {}
        return entry | {"git": f"{url}?{urlencode(inner | revision)}".removesuffix("?")}
    if "dir_info" in origin:
        return entry | {"editable" if target.editable else "directory": str(path)}
    return entry | ({"path": str(path)} if path else {"url": url, **inner})

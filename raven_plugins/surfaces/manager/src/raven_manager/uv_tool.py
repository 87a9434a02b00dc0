"""Keeps plugins in the receipt that `uv tool` has for Raven."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from raven_manager.targets import Target, extras_of

UV_RECEIPT = PREFIX / "uv-receipt.toml"


@dataclass
class UvTool:
    """Adds to the receipt what `uv tool install --with` would.

    That command itself forgets every addition and option that it is not given again, and resolves
    Raven anew, which moves it to another commit or asks an index for its parts.
    """

    installer: Installer

    def record(self, targets: Mapping[str, Target]) -> None:
        installed = scan()
        with _requirements() as requirements:
            for name, target in targets.items():
                if not is_ours(name):
                    _replace(requirements, name, _receipt_entry(name, target, installed))
                elif name in members():
                    _set_extra(requirements, name, True, installed)

    def remove(self, names: Sequence[str]) -> None:
        self.installer.uninstall(names)
        with _requirements() as requirements:
            for name in names:
                _replace(requirements, name, None)
                if name in members():
                    _set_extra(requirements, name, False, self.installer.installed)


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

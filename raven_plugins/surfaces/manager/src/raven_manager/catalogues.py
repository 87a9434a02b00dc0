"""Lists of plugins: Raven's own, and those that the settings name."""

import asyncio
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raven_kernel import Config, ConfigError, RavenError, explain, tr
from raven_manager import Settings
from raven_manager.distributions import normal, parse_requirement, without_login
from raven_manager.ours import is_ours, member_named, members

FORMAT = 1
MAX_BYTES = 2_000_000
MAX_SECONDS = 15
MAX_REDIRECTS = 5


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    install: str
    distribution: str
    catalogue: str


def own_entries() -> list[Entry]:
    return [
        Entry(each.name, each.description, name, name, "raven") for name, each in members().items()
    ]


def other_entries(config: Config) -> tuple[list[Entry], list[str], list[str]]:
    """The entries, the catalogues that could not be read, and the entries that were left out."""
    places = config.plugin_settings("manager", Settings).catalogues

    async def read_all() -> list[Any]:
        readings = (_read(place, config.file.parent) for place in places)
        return list(await asyncio.gather(*readings, return_exceptions=True))

    found: dict[str, Entry] = {}
    failures, remarks = [], []
    for place, tables in zip(places, asyncio.run(read_all()), strict=True):
        shown = without_login(place)
        if isinstance(tables, BaseException):
            why = without_login(explain(tables))
            failures.append(tr("Cannot read the catalogue {place}: {why}", place=shown, why=why))
            continue
        for name, table in tables.items():
            try:
                found.setdefault(normal(name), _entry(name, table, shown))
            except ConfigError as error:
                text = tr("{place}: {name!r} is left out:", place=shown, name=name[:100])
                remarks.append(f"{text} {error}")
    return list(found.values()), failures, remarks


def _entry(name: str, table: Any, place: str) -> Entry:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise ConfigError(tr("a name has only letters, digits, dots, dashes and underscores."))
    table = table if isinstance(table, dict) else {}
    install, description = table.get("install"), table.get("description", "")
    if not (isinstance(install, str) and isinstance(description, str)):
        raise ConfigError(tr("it needs a table in which install and description are text."))
    need = parse_requirement(install) if install.isprintable() and len(install) < 2000 else None
    schemes = ("https://", "git+https://", "git+ssh://", *(() if "://" in place else ("file://",)))
    if (
        not need
        or need.marker
        or (need.url and not need.url.startswith(schemes))
        # Installers take such a name for a file, and fill variables into an address.
        or re.search(r"\.(whl|zip|tar|[tx]?gz|t?bz2?|t?xz|t?lz|lzma)$", need.name, re.IGNORECASE)
        or "${" in install
    ):
        raise ConfigError(tr("install must be like NAME>=1.0 or NAME @ https://ADDRESS."))
    if member_named(normal(name)) or is_ours(normal(name)) or is_ours(normal(need.name)):
        raise ConfigError(tr("the name is one of Raven's own."))
    return Entry(name, description[:300], str(need), normal(need.name), place)


async def _read(place: str, folder: Path) -> dict[str, Any]:
    content = await _fetch(place) if "://" in place else _load(folder / os.path.expanduser(place))
    if len(content) > MAX_BYTES:
        raise RavenError(tr("it is larger than {most:,} bytes.", most=MAX_BYTES))
    try:
        tree = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RavenError(tr("it is not TOML in UTF-8 ({error}).", error=error)) from None
    if tree.get("format") != FORMAT or not isinstance(tables := tree.get("plugins", {}), dict):
        raise RavenError(
            tr("this Raven reads format = {format} with [plugins.NAME] tables.", format=FORMAT)
        )
    return tables


def _load(file: Path) -> bytes:
    if not file.is_file():
        raise RavenError(tr("there is no file {file}.", file=file))
    with file.open("rb") as opened:
        return opened.read(MAX_BYTES + 1)


async def _fetch(url: str) -> bytes:
    import httpx2

    async def require_https(request: httpx2.Request) -> None:
        if request.url.scheme != "https":
            raise RavenError(tr("only https addresses are read."))

    # Redirects are followed here, since the client would read each one's body without a limit.
    client = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"},
        event_hooks={"request": [require_https]},
        timeout=None,
    )
    try:
        async with asyncio.timeout(MAX_SECONDS), client:
            for _ in range(MAX_REDIRECTS + 1):
                async with client.stream("GET", url) as response:
                    if response.next_request:
                        url = str(response.next_request.url)
                        continue
                    if not response.is_success:
                        break
                    content = bytearray()
                    async for chunk in response.aiter_raw():
                        content += chunk
                        if len(content) > MAX_BYTES:
                            break
                    return bytes(content)
    except TimeoutError:
        raise RavenError(tr("it took more than {most} seconds.", most=MAX_SECONDS)) from None
    raise RavenError(tr("the server answered {status}.", status=response.status_code))

"""Whether each server works, for `raven doctor` and `raven mcp test`."""

import asyncio
import os

from raven_kernel import Finding, Json, Raven, RavenError, tr
from raven_mcp.connector import Connector
from raven_mcp.files import Files
from raven_mcp.listing import Listing, public_name
from raven_mcp.masking import vault_of
from raven_mcp.programs import find_program
from raven_mcp.settings import Servers, ServerSettings


async def findings(raven: Raven, probe: bool) -> list[Finding]:
    servers = raven.config.plugin_settings("mcp", Servers).servers
    checks = (_check(raven, name, servers, probe) for name in servers if servers[name].enabled)
    return [finding for found in await asyncio.gather(*checks) for finding in found]


async def try_server(raven: Raven, name: str, servers: dict[str, ServerSettings]) -> Json:
    row: Json = {"name": name}
    enabled = [key for key, each in servers.items() if each.enabled]

    async def listed(listing: Listing) -> None:
        row["tools"] = [
            *(public_name(name, each, enabled) for each in listing.tools),
            *(public_name(name, each, enabled, reader=True) for each in listing.readers),
        ]
        row["warnings"] = listing.left_out

    connector = Connector(servers[name], Files(raven.home, name), raven.workspace, listed)
    try:
        await connector.link()
    except RavenError as error:
        row["error"] = tr("{text}.", text=error)
    finally:
        await connector.close()
    return row


async def _check(
    raven: Raven, name: str, servers: dict[str, ServerSettings], probe: bool
) -> list[Finding]:
    settings, subject = servers[name], f"mcp.{name}"
    mend = tr(
        "Correct [plugins.mcp.servers.{name}], and try it with: raven mcp test {name}", name=name
    )
    folder = raven.workspace / os.path.expanduser(settings.cwd or ".")
    if not folder.is_dir():
        text = tr("Its cwd, {folder}, is not a folder.", folder=folder)
        return [Finding(subject, "problem", text, mend)]
    try:
        if settings.command:
            find_program(settings, folder)
    except RavenError as error:
        return [
            Finding(
                subject, "problem", vault_of(name, settings).mask(tr("{text}.", text=error)), mend
            )
        ]
    if not probe:
        return [Finding(subject, "ok", tr("Its settings are sound. --probe connects to it."))]
    row = await try_server(raven, name, servers)
    if "error" in row:
        return [Finding(subject, "problem", row["error"], mend)]
    text = tr("It answers. Tools: {count}.", count=len(row["tools"]))
    left_out = (Finding(subject, "warning", each) for each in row["warnings"])
    return [Finding(subject, "ok", text), *left_out]

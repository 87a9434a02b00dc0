"""`raven mcp`."""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import sys
from typing import Any, BinaryIO, get_args

import click

from raven_config import Known, masked, settings_path
from raven_kernel import (
    Json,
    Mode,
    Raven,
    RavenError,
    config_option,
    default_home,
    json_option,
    phrase,
    print_json,
    print_table,
    tr,
)
from raven_mcp import config_file
from raven_mcp.diagnosis import try_server
from raven_mcp.files import Files
from raven_mcp.importing import MAX_BYTES, as_meant, read_foreign
from raven_mcp.settings import SERVER_NAME, Servers, ServerSettings

NO_SERVERS = phrase("There are no MCP servers. See `raven mcp add --help`.")


@click.group()
def mcp() -> None:
    """Manage MCP servers, or be one."""


@mcp.command()
@click.argument("name", required=False)
@click.argument("target", nargs=-1, metavar="[URL | -- COMMAND [ARG]...]")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="Give it a variable.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="Send it a header.")
@click.option("--cwd", metavar="DIR", help="Where it runs; `.` is the workspace.")
@click.option("--trust", is_flag=True, help="Run its tools without asking.")
@click.option("--from", "source", type=click.File("rb"), help="Read an mcpServers JSON file.")
@config_option
def add(
    name: str | None,
    target: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    cwd: str | None,
    trust: bool,
    source: BinaryIO | None,
    config: str | None,
) -> None:
    """Add a server. With --from, add all of a file's servers, or the one named."""
    remarks: list[str] = []
    if source and not (target or env or header or cwd):
        added, remarks = read_foreign(source.read(MAX_BYTES + 1), source.name)
        if name:
            config_file.require(name, added)
            added = {name: added[name]}
    elif name and target and not source:
        table = {
            "url" if re.match(r"https?://", target[0]) else "command": target[0],
            "args": list(target[1:]),
            "env": _pairs(env, "=", tr("--env takes NAME=VALUE.")),
            "headers": _pairs(header, ":", tr("--header takes 'NAME: VALUE'.")),
            "cwd": cwd,
        }
        added = {name: {key: value for key, value in table.items() if value}}
    else:
        raise click.UsageError(tr("Give NAME URL, or NAME -- COMMAND [ARG]..., or --from FILE."))
    for remark in remarks:
        click.echo(remark, err=True)
    if not added:
        raise RavenError(tr("No server was added."))
    trusted = {"trust": True} if trust else {}
    config_file.add_servers(
        settings_path(config), {key: as_meant(each) | trusted for key, each in added.items()}
    )
    for each in added:
        click.echo(tr("Added {name}. Try it with `raven mcp test {name}`.", name=each))
    needed = json.dumps([each for each in added.values() if each.get("enabled", True)])
    if unset := set(re.findall(r"(?<!\$)\$\{(\w+)\}", needed)) - os.environ.keys():
        click.echo(
            tr("Raven will not start until you set {names}.", names=", ".join(sorted(unset))),
            err=True,
        )


@mcp.command()
@click.argument("name")
@config_option
def remove(name: str, config: str | None) -> None:
    """Remove a server, with its tool list and its login."""
    config_file.remove_server(settings_path(config), name)
    if re.fullmatch(SERVER_NAME, name):
        shutil.rmtree(Files(default_home(), name).folder, ignore_errors=True)
    click.echo(tr("Removed {name}.", name=name))


@mcp.command("list")
@config_option
@json_option
def list_servers(config: str | None, as_json: bool) -> None:
    """List the servers, with secrets hidden. None is started."""
    servers = config_file.read_servers(settings_path(config))
    shown = masked(Known(), ("plugins", "mcp", "servers"), servers)
    rows = [{"name": name, "enabled": True, "trust": False, **shown[name]} for name in servers]
    if as_json:
        print_json(rows)
        return
    print_table(map(_summary, rows))
    if not rows:
        click.echo(tr(NO_SERVERS), err=True)


@mcp.command()
@click.argument("name", required=False)
@config_option
@json_option
def test(name: str | None, config: str | None, as_json: bool) -> None:
    """Connect to a server, or to all, and show and remember their tools."""
    raven, servers = _configured(config, name)
    names = [name] if name else [key for key, each in servers.items() if each.enabled]

    async def probe_all() -> list[Json]:
        return await asyncio.gather(*(try_server(raven, each, servers) for each in names))

    if not servers:
        click.echo(tr(NO_SERVERS), err=True)
    rows = asyncio.run(probe_all())
    if as_json:
        print_json(rows)
    else:
        click.echo("\n".join(map(_report, rows)))
    sys.exit(1 if any("error" in row for row in rows) else 0)


@mcp.command()
@click.argument("name")
@config_option
def login(name: str, config: str | None) -> None:
    """Log in to a server, in the browser."""
    from raven_mcp.oauth import log_in

    raven, servers = _configured(config, name)
    asyncio.run(log_in(servers[name], Files(raven.home, name)))
    row = asyncio.run(try_server(raven, name, servers))
    click.echo(tr("Logged in. {report}", report=_report(row)))
    sys.exit(1 if "error" in row else 0)


@mcp.command()
@click.option("-m", "--model", metavar="PROVIDER/MODEL", help="The model.")
@click.option("-w", "--workspace", metavar="DIR", help="The folder to work in; default: this one.")
@click.option("--mode", type=click.Choice(get_args(Mode)), help="The permission mode.")
@config_option
def serve(mode: Mode | None, **passed_on: Any) -> None:
    """Offer Raven to another MCP client, on standard input and output."""
    from raven_mcp.serve import serve_stdio

    # The SDK's read of standard input cannot be interrupted. Keepers end the children.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve_stdio(Raven(settings={"mode": mode} if mode else {}, **passed_on)))


def _pairs(given: tuple[str, ...], sign: str, usage: str) -> dict[str, str]:
    parts = [each.partition(sign) for each in given]
    if not all(key.strip() and found for key, found, _ in parts):
        raise click.UsageError(usage)
    return {key.strip(): value.strip() if sign == ":" else value for key, _, value in parts}


def _configured(config: str | None, name: str | None) -> tuple[Raven, dict[str, ServerSettings]]:
    raven = Raven(config=config)
    servers = raven.config.plugin_settings("mcp", Servers).servers
    if name is not None:
        config_file.require(name, servers)
    return raven, servers


def _summary(row: Json) -> tuple[str, str, str]:
    state = (
        tr("off") if not row["enabled"] else tr("trusted") if row["trust"] is True else tr("asks")
    )
    target = row.get("url") or shlex.join([row.get("command", ""), *row.get("args", ())])
    return row["name"], state, target


def _report(row: Json) -> str:
    if "error" in row:
        # The server's words must not steer the terminal.
        words = "".join(each if each.isprintable() else " " for each in row["error"])
        return f"{row['name']}: {words}"
    head = tr("{name}: {count} tools", name=row["name"], count=len(row["tools"]))
    return "\n  ".join(
        [head, *row["tools"], *(tr("Warning: {text}", text=each) for each in row["warnings"])]
    )

"""Adds MCP servers to the settings file, once the user has seen what they launch."""

import io
import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from raven_config import Known, SettingsFile, editing, find, masked
from raven_importer.found import Agent, Server
from raven_importer.ledger import Ledger
from raven_importer.report import Report
from raven_kernel import ConfigError, Json, RavenError, installed, tr, write_private

TABLE = ("plugins", "mcp", "servers")


def bring_servers(
    agent: Agent,
    report: Report,
    ledger: Ledger,
    settings: Path,
    agrees: Callable[[str, str], bool] | None,
) -> None:
    """`agrees` gets a server's name and what it launches. A dry run has none."""
    for server in agent.servers(report):
        with report.trying(server.name):
            key = f"server {agent.name} {server.name} {server.project or ''}".rstrip()
            if key in ledger.entries:
                report.add(server.name, "unchanged")
                continue
            name, table, remarks = _converted(server)
            if not table:
                report.add(name, "skipped", " ".join(remarks))
                continue
            if find(SettingsFile(settings).tree, (*TABLE, name)) is not None:
                report.add(name, "skipped", tr("The name is taken."))
                continue
            shown = "; ".join([_launch(name, table), *remarks])
            if agrees and not agrees(name, shown):
                why = tr("{server}. It needs your agreement: --yes.", server=shown.rstrip("."))
                report.add(name, "skipped", why)
                continue
            if agrees:
                with editing(settings) as file:
                    if find(file.tree, (*TABLE, name)) is not None:
                        raise RavenError(tr("The name is taken."))
                    file.set((*TABLE, name), table)
            ledger.record({key: True})
            report.add(name, "new", shown)


def _converted(server: Server) -> tuple[str, Json, list[str]]:
    """By `raven mcp add --from`, into a scratch file: it knows the dialects and checks them.

    The table is empty if the server is of no use to Raven.
    """
    entry = {key: each for key, each in server.entry.items() if each or "enabled" in key}
    remarks = _reasons_to_stay_off(server)
    if remarks:
        entry["enabled"] = False
    if server.project and "command" in entry:
        entry.setdefault("cwd", server.project)
    if not (command := next(iter(installed().select(group="raven.commands", name="mcp")), None)):
        raise RavenError(tr("It needs a plugin: raven plugins install mcp"))
    with TemporaryDirectory() as scratch:
        source, target = Path(scratch, "servers.json"), Path(scratch, "config.toml")
        write_private(
            source, json.dumps({"mcpServers": {server.name: entry}}, default=str).encode()
        )
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
                arguments = ["add", "--from", str(source), "--config", str(target)]
                command.load().main(arguments, standalone_mode=False)
        except (ConfigError, RavenError) as error:
            if left_out := said.getvalue().splitlines():
                return server.name, {}, left_out
            raise RavenError(str(error).removeprefix(f"{source}: ")) from None
        ((name, table),) = find(SettingsFile(target).tree, TABLE).items()
    return name, table, remarks + said.getvalue().splitlines()


def _reasons_to_stay_off(server: Server) -> list[str]:
    reasons = []
    if server.entry.get("enabled") is False or server.entry.get("disabled") is True:
        reasons.append(tr("off, as it was there"))
    if server.project:
        reasons.append(tr("off, since it was only for {folder}", folder=server.project))
    needed = re.findall(r"\$\{(?:env:)?(\w+)\}", json.dumps(server.entry, default=str))
    if unset := sorted(set(needed) - os.environ.keys()):
        reasons.append(tr("off until you set {names} and enable it", names=", ".join(unset)))
    return reasons


def _launch(name: str, table: Json) -> str:
    shown = masked(Known(), (*TABLE, name), table)
    if "url" in shown:
        return str(shown["url"])
    variables = [f"{variable}={value}" for variable, value in shown.get("env", {}).items()]
    line = " ".join([*variables, shlex.join([shown["command"], *shown.get("args", ())])])
    return f"cd {shlex.quote(shown['cwd'])} && {line}" if "cwd" in shown else line

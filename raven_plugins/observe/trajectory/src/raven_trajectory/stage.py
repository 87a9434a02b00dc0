"""The Raven that a replay runs on: this machine's plugins and settings, and nothing real to touch.

A recording is data. It may choose among the plugins that are on here, but turns none on, and of
its settings only the limits, the language and the models' names are taken.
"""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from raven_kernel import (
    EXECUTOR,
    REHEARSAL,
    Command,
    Json,
    Process,
    Provider,
    Raven,
    Rights,
    Service,
    Tool,
    ToolError,
    Turn,
    name_of,
)
from raven_tracing import Setup, Trace

# What a person writes in the home, and hooks read.
COPIED = ("plugins", "hooks", "AGENTS.md", "permissions.json")
LIMITS = ("iterations", "repeats", "retries", "retry_wait_seconds")
MODEL = "replay/recorded"
# The recording has results as they were bounded, and requests before they were fitted.
UNBOUNDED = {"context_window": 10**9, "limits.tool_output_characters": 10**9}
KEYLESS: Json = {"api_key": None, "base_url": None, "fallbacks": []}
DOORS = ("tool_search", "tool_call")


@dataclass
class NoExecutor:
    sandboxed: bool

    async def start(self, command: Command) -> Process:
        raise ToolError("A replay runs no command.")


@asynccontextmanager
async def stage(
    setup: Setup,
    trace: Trace,
    player: Provider,
    services: Mapping[Service[Any], object],
    options: Json,
) -> AsyncIterator[Raven]:
    """`options` are those of `Raven()`. Its `plugins` run even if the recording lacks them."""
    stated = options.get("settings", {})
    options = options | {"model": MODEL, "settings": KEYLESS | stated}
    real = Raven(**options)
    with tempfile.TemporaryDirectory(prefix="raven-replay-") as name:
        home, workspace = Path(name).resolve() / "home", Path(name).resolve() / "work"
        workspace.mkdir()
        _furnish(home, real.home)
        named = {*map(name_of, options.get("plugins", ())), *real.settings.services.values()}
        absent = real.plugins.keys() - {*setup.plugins, *named}
        # Commands asked for this scope where they had no sandbox, and the gates must do so again.
        asks = (ask for call in trace.calls if call.approval for ask in call.approval.asks)
        executor = NoExecutor(sandboxed=all(ask.scope != "host" for ask in asks))
        own = {
            "home": home,
            "workspace": workspace,
            "config": real.config.file if real.config.file.exists() else None,
            "plugins": [*options.get("plugins", ()), player],
            "without": [*options.get("without", ()), *absent],
            "settings": KEYLESS | _settings(setup) | stated,
            "services": {**services, EXECUTOR: executor, REHEARSAL: True},
        }
        async with Raven(**options | own) as raven:
            raven.models.providers = {player.name: player}
            raven.delivery.outlets.clear()
            raven.slash_commands.clear()
            # A run in the user's own folder reached its workspace as `~`.
            at_home = setup.places.get("user", "") == setup.places.get("workspace")
            with patch.dict(os.environ, {"HOME": str(workspace)}) if at_home else nullcontext():
                yield raven


def lend_missing_tools(raven: Raven, trace: Trace) -> None:
    """Stand-ins for the tools of plugins that are not on, or that would have to launch a server."""
    payloads, plugins = trace.payloads, raven.plugins.values()
    offering = {e.name for e in plugins if e.state == "on" and not e.flag("off_in_safe_mode")}
    declared = {ref for step in trace.steps for ref in payloads.prompt(step.prompt).tools}
    for ref in sorted({*declared, *(call.tool for call in trace.calls if call.tool)}):
        told = payloads.tool(ref)
        if told.plugin not in offering and told.name not in (*raven.tools.owners, *DOORS):
            load: Any = "always" if ref in declared else "on_demand"
            about = told.description or told.name
            schema = told.parameters | {"type": "object"}
            raven.tools.add(Tool(told.name, about, schema, _never, told.read_only, told.ask, load))
    if any(payloads.tool(ref).name in DOORS for ref in declared):
        _open_doors(raven)


def _open_doors(raven: Raven) -> None:
    """A stand-in is the last resort, since an error that lists the tools would name it."""
    if not (toolset := raven.tools.toolset(Rights())).deferred:
        for each in toolset.tools:
            raven.tools.wake(each.name)
    if not raven.tools.toolset(Rights()).deferred:
        raven.tools.add(Tool("unrecorded", "Unused.", {"type": "object"}, _never, load="on_demand"))


async def _never(arguments: Json, turn: Turn) -> None:
    raise ToolError("A replay runs no tool.")


def _settings(setup: Setup) -> Json:
    limits = {f"limits.{name}": setup.limits[name] for name in LIMITS if name in setup.limits}
    fallbacks = [{"model": f"{MODEL}-{n}"} for n, _ in enumerate(setup.fallbacks)]
    return limits | UNBOUNDED | {"language": setup.language, "fallbacks": fallbacks}


def _furnish(home: Path, real: Path) -> None:
    home.mkdir(mode=0o700)
    for name in COPIED:
        if (real / name).is_dir():
            shutil.copytree(real / name, home / name, ignore_dangling_symlinks=True)
        elif (real / name).is_file():
            shutil.copyfile(real / name, home / name)

"""Hands what a short run could not do to a process of its own."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from raven_kernel import VARIABLES, Json, Raven


def orders_for(raven: Raven) -> bytes | None:
    """The keywords of a Raven like this one, unless it has objects that only its caller has."""
    chosen = [plugin for plugin in raven.plugins.values() if plugin.state != "off"]
    parts = {(kind, name) for each in chosen for kind in each.parts for name in each.parts[kind]}
    if not (
        all(plugin.distribution or plugin.source.endswith(".py") for plugin in chosen)
        and all(("services", key.name) in parts for key in raven.services)
        and all(("providers", name) in parts for name in raven.models.providers)
    ):
        return None
    config = raven.config
    # The worker reads these for itself, so that a key still goes only where it was meant to.
    inherited = {str(config.file), *VARIABLES.values()}
    options = {
        "home": raven.home,
        "workspace": raven.workspace,
        "config": config.file.absolute() if config.file.exists() else None,
        "safe_mode": raven.safe_mode,
        "plugins": [plugin.name if plugin.distribution else plugin.source for plugin in chosen],
        "without": [name for name, plugin in raven.plugins.items() if plugin.state == "off"],
        "settings": {
            ".".join(f'"{key}"' for key in path): value
            for path, value in _leaves(config.tree)
            if config.source(path) not in inherited
        },
    }
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return pickle.dumps(options)
    return None


def hand_over(orders: bytes, home: Path) -> None:
    """The orders may hold a key, so they go through a pipe. If this fails, the next run tries."""
    with suppress(OSError):
        worker = subprocess.Popen(
            # -P: no module is imported from the current folder.
            [sys.executable, "-P", "-m", "raven_upkeep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=home,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
        threading.Thread(target=worker.wait, daemon=True).start()
        assert worker.stdin
        with worker.stdin as pipe:
            pipe.write(orders)


def _leaves(table: Json, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value

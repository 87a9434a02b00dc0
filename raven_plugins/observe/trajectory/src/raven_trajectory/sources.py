"""Finds the bundle that a person means."""

import os
from pathlib import Path

from raven_kernel import default_home
from raven_tracing import Folder
from raven_trajectory.bundle import Bundle


def open_source(source: str) -> Bundle:
    """A bundle's folder, or the id of a trace."""
    if (path := Path(os.path.expanduser(source))).is_dir():
        return Bundle.load(path)
    trace = Folder(default_home()).find(source)
    return Bundle.of(trace.id, [trace])

"""Programs that real tests need. As root on Debian, a missing one is installed."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path


def program(name, package=None, recommended=False):
    """Its path. A test that cannot have it fails."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which(name, path=path) and os.geteuid() == 0 and shutil.which("apt-get"):
        install(package or name, *["--no-install-recommends"] * (not recommended))
    found = shutil.which(name, path=path)
    assert found, f"Install {package or name}."
    return found


def install(*words):
    """A package may start a server for the whole machine, unless a policy forbids that."""
    with ExitStack() as undo:
        if not os.path.lexists(policy := Path("/usr/sbin/policy-rc.d")):
            policy.write_text("#!/bin/sh\nexit 101\n")
            undo.callback(policy.unlink)
            policy.chmod(0o755)
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-qqy", *words], env=quiet, check=True)

"""Presses Tab in a real shell."""

import os
import sys
from pathlib import Path

import pexpect

SHELL_CASES = [
    ("doct", "doctor"),
    ("doctor --prob", "doctor --probe"),
    ("config set limits.iter", "config set limits.iterations"),
    ("config get plugins.shell.pa", "config get plugins.shell.pass_env"),
]
STARTS = {
    "bash": (["--norc"], 'eval "$(raven completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -uD; eval "$(raven completion zsh)"'),
    "fish": (["--no-config"], "raven completion fish | source"),
}


def completed(shell, typed, folder):
    """The arguments of `raven` after a Tab."""
    options, setup = STARTS[shell]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    own = {"PATH": path, "HOME": str(folder), "TERM": "dumb" if shell == "fish" else "vt100"}
    child = pexpect.spawn(shell, options, env=os.environ | own, encoding="utf-8", timeout=60)
    with child:
        child.sendline(f"{setup}; echo set''up")
        child.expect("setup")
        # Ctrl-A goes to the start of the line, which is then echoed instead of run.
        child.sendline(f"raven {typed}\t\x01echo be''gin ")
        child.expect(r"begin raven ([^\r\n]*)")
        return child.match[1].strip()

"""Runs a command under a Seatbelt profile, on macOS."""

import stat
from collections.abc import Iterator

from raven_kernel import Command, Process, Raven
from raven_process import Layout, shell, spawn
from raven_sandbox.backend import probe, with_temp

PROGRAM = "/usr/bin/sandbox-exec"
BASE = """(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""
# No terminal is among the devices, so nothing can be typed into one.
ALWAYS = """(allow file-read-metadata)
(allow file-read-data (literal "/"))
(deny file-read-data file-write* (subpath "/dev"))
(allow file-read-data (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read-data file-write-data (literal "/dev/null") (subpath "/dev/fd"))"""
NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))"""
RULES = {
    "none": "(deny file-read* file-write* {0})",
    "read": "(allow file-read* {0})\n(deny file-write* {0})",
    "write": "(allow file-read* file-write* {0})",
}


class Seatbelt:
    def __init__(self, raven: Raven) -> None:
        probe([PROGRAM, "-p", f"{BASE}\n(allow file-read*)\n{NETWORK}\n{ALWAYS}", "/usr/bin/true"])

    def upholds_policy(self) -> bool:
        return True

    async def start(self, command: Command, layout: Layout, temp: str) -> Process:
        options = profile(layout, temp, network=command.access.network)
        program = [PROGRAM, *options, shell(), "-c", command.line]
        return await spawn(program, command.folder, with_temp(command.environment, temp))


def profile(layout: Layout, temp: str, *, network: bool) -> list[str]:
    """The options for `sandbox-exec`. Paths go as parameters, so none is read as a rule."""
    options, lines = [], [BASE]
    for number, (rule, path) in enumerate(_rules(layout, temp, network)):
        options += ["-D", f"P{number}={path}"]
        lines.append(rule.replace("PATH", f'(param "P{number}")'))
    return [*options, "-p", "\n".join([*lines, ALWAYS, *[NETWORK] * network])]


def _rules(layout: Layout, temp: str, network: bool) -> Iterator[tuple[str, str]]:
    """The last rule that matches decides."""
    for path, level in (*layout.places.items(), (temp, "write")):
        yield RULES[level].format("(subpath PATH)"), path
        if network and level != "none" and stat.S_ISSOCK(layout.mode(path)):
            yield "(allow network-outbound (literal PATH))", path
    for path in layout.unheld:
        if "/.git/" not in path:  # `git init` makes these
            yield "(deny file-write* (subpath PATH))", path
    for path in layout.pins():
        yield "(deny file-write-unlink (literal PATH))", path

"""Tells the model when the way that commands run may be why one did not work."""

import re

from raven_shell.order import Order

# git reports this one and still exits with 0.
GIT_CONFIG = r"could not write config file (\S+): Device or resource busy"
AFTER_FAILURE = {
    r"Read-only file system|Permission denied|Operation not permitted|Network is unreachable"
    r"|name resolution|resolve host|EAI_AGAIN|ENOTFOUND": (
        "If the sandbox is the cause, run it again with network, read or write"
    ),
    r"Connection refused|ECONNREFUSED|Failed to connect": (
        "Without network, each command has its own localhost: run a server and its client in one"
    ),
}


def hints(order: Order, output: str, *, failed: bool) -> list[str]:
    found = []
    if re.search(r"[^&]&\s*$", order.command):
        found.append("What ran behind & has ended with the command; use background instead")
    if order.executor.sandboxed:
        if config := re.search(GIT_CONFIG, output):
            found.append(f'The sandbox guards git\'s settings; add write=["{config[1]}"]')
        found += [
            hint for sign, hint in AFTER_FAILURE.items() if failed and re.search(sign, output)
        ]
    return found

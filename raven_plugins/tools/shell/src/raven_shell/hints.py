"""Tells the model when the way that commands run may be why one did not work."""

import json
import os
import re

from raven_shell.order import Order

# git reports this one and still exits with 0.
GIT_CONFIG = r"could not write config file (\S+): Device or resource busy"
GIT_LOGINS = ("~/.git-credentials", "~/.config/git/credentials", "~/.netrc", "~/.config/gh")
SSH_REFUSED = r"Host key verification failed|Permission denied \(publickey"
BLOCKED = (
    r"Read-only file system|Permission denied|Operation not permitted|Network is unreachable"
    r"|name resolution|resolve host|EAI_AGAIN|ENOTFOUND"
)
NO_SERVER = r"Connection refused|ECONNREFUSED|Failed to connect"


def hints(order: Order, output: str, *, failed: bool) -> list[str]:
    found = []
    if re.search(r"[^&\\]&\s*$", order.command):
        found.append("What ran behind & has ended with the command; use background instead")
    if order.executor.sandboxed:
        if config := re.search(GIT_CONFIG, output):
            found.append(f'The sandbox guards git\'s settings; add write=["{config[1]}"]')
        if failed:
            found += filter(None, [_after_failure(order, output)])
    return found


def _after_failure(order: Order, output: str) -> str | None:
    if re.search(SSH_REFUSED, output):
        return _hidden(order, "~/.ssh", os.environ.get("SSH_AUTH_SOCK", ""))
    if re.search(r"could not read (Username|Password)", output):
        return _hidden(order, *GIT_LOGINS)
    if re.search(BLOCKED, output):
        return "If the sandbox is the cause, run it again with network, read or write"
    if re.search(NO_SERVER, output) and not order.network:
        return (
            "Without network, a command has its own localhost. Add it, or run the server here too"
        )
    return None


def _hidden(order: Order, *paths: str) -> str | None:
    there = [path for path in paths if os.path.exists(os.path.expanduser(path))]
    if set(there) <= set(order.read or ()):
        return None
    return f"The sandbox hides logins; add read={json.dumps(there)}"

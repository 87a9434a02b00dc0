"""Gives up rights for good, then becomes a command.

restrict.py HANDLED SCOPES FILTER RIGHTS:PATH... -- PROGRAM ARG...

This runs before each command under Landlock, so it imports little.
"""

import ctypes
import os
import signal
import struct
import sys

assert sys.platform == "linux"

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = PATH_BENEATH = 1
SET_SECCOMP, SECCOMP_FILTER, SET_NO_NEW_PRIVILEGES = 22, 2, 38
CAPABILITIES_VERSION = 0x20080522

libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """Negative if there is no Landlock."""
    return int(libc.syscall(*_words(CREATE_RULESET, 0, 0, ASK_VERSION)))


def main(handled: str, scopes: str, calls: str, *rest: str) -> None:
    end = rest.index("--")
    attributes = struct.pack("QQQ", int(handled), 0, int(scopes))
    ruleset = _call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    for rights, _, path in (rule.partition(":") for rule in rest[:end]):
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # what has gone needs no rights
            continue
        _call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", int(rights), place), 0)
        os.close(place)
    _call("prctl", SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", CAPABILITIES_VERSION, 0), bytes(24))
    _call("syscall", RESTRICT_SELF, ruleset, 0)
    steps = ctypes.create_string_buffer(bytes.fromhex(calls))
    described = struct.pack("HP", len(steps) // 8, ctypes.addressof(steps))
    _call("prctl", SET_SECCOMP, SECCOMP_FILTER, described, 0, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(rest[end + 1], rest[end + 1 :])


def _call(function: str, *arguments: int | bytes) -> int:
    result = int(getattr(libc, function)(*_words(*arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _words(*arguments: int | bytes) -> list[object]:
    return [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"The Landlock sandbox could not start: {error.strerror}")

"""A filter of system calls, for what neither mounts nor Landlock can refuse."""

import errno
import os
import socket
import struct
from functools import cache
from typing import NamedTuple

from raven_kernel import tr
from raven_sandbox.backend import Unavailable

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
ALLOW = (RETURN, 0, 0, 0x7FFF0000)
REFUSE = (RETURN, 0, 0, 0x00050000 | errno.EPERM)
UNKNOWN = (RETURN, 0, 0, 0x00050000 | errno.ENOSYS)
X32_CALLS = 0x40000000
IO_URING_SETUP = 425  # a ring opens sockets without a system call
TIOCSTI, TIOCLINUX = 0x5412, 0x541C
UNIX, INTERNET = (1,), (2, 10, 16)  # the last is netlink, by which programs list addresses

Step = tuple[int, int, int, int]


class Calls(NamedTuple):
    architecture: int
    socket: int
    socketpair: int
    ioctl: int
    prlimit: int
    keyring: tuple[int, ...]
    system_v: tuple[int, ...]


MACHINES = {
    "x86_64": Calls(
        0xC000003E, 41, 53, 16, 302, (248, 249, 250), (29, 30, 31, 64, 65, 66, 68, 69, 70, 71, 220)
    ),
    "aarch64": Calls(0xC00000B7, 198, 199, 29, 261, (217, 218, 219), tuple(range(186, 197))),
}


def calls() -> Calls:
    if (machine := os.uname().machine) not in MACHINES:
        raise Unavailable(tr("there is no filter of system calls for {machine}", machine=machine))
    return MACHINES[machine]


@cache
def program(families: tuple[int, ...], *, namespaces: bool) -> bytes:
    """Only sockets of these `families` open. Without `namespaces`, it keeps processes apart too."""
    call = calls()
    steps = [(LOAD, 0, 0, ARCHITECTURE), (IF_EQUAL, 1, 0, call.architecture), UNKNOWN]
    steps += [(LOAD, 0, 0, NUMBER), (IF_AT_LEAST, 0, 1, X32_CALLS), UNKNOWN]
    steps += _any_of((IO_URING_SETUP, *call.keyring), UNKNOWN)
    steps += _on(call.ioctl, SECOND_ARGUMENT, [*_any_of((TIOCSTI, TIOCLINUX), REFUSE), ALLOW])
    steps += _on(call.socket, FIRST_ARGUMENT, [*_any_of(families, ALLOW), REFUSE])
    if UNIX[0] not in families:  # one of a datagram pair can still send to any address
        connected = _any_of((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), ALLOW)
        steps += _on(call.socketpair, SECOND_ARGUMENT, [(AND, 0, 0, 0xF), *connected, REFUSE])
    if not namespaces:
        steps += _any_of(call.system_v, REFUSE)
        steps += _on(call.prlimit, FIRST_ARGUMENT, [*_any_of((0,), ALLOW), REFUSE])
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, ALLOW))


def _any_of(values: tuple[int, ...], verdict: Step) -> list[Step]:
    return [step for value in values for step in ((IF_EQUAL, 0, 1, value), verdict)]


def _on(number: int, argument: int, steps: list[Step]) -> list[Step]:
    return [(IF_EQUAL, 0, len(steps) + 1, number), (LOAD, 0, 0, argument), *steps]

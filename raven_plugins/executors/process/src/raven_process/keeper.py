"""Runs a command and outlives it, to end every process that it started: keeper.py PROGRAM ARG...

Standard input is a lifeline. It closes when Raven stops the command or dies, even by kill -9.
With --server before PROGRAM, the program reads that input itself, and gets a moment to finish.
This runs before each command, so it imports little.
"""

import os
import select
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
SERVER_GRACE_SECONDS = 0.6


def main() -> int:
    if sys.platform == "linux":
        import ctypes

        # Orphans become ours, also those that left the process group.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    # A command such as `pkill python` must not take its keeper away.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if serving := sys.argv[1] == "--server":
        del sys.argv[1]
    command = os.posix_spawn(
        sys.argv[1],
        sys.argv[1:],
        os.environ,
        file_actions=[] if serving else [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    code = (wait_for_server if serving else wait)(command, woken)
    end_all(command)
    return 128 - code if code < 0 else code


def wait(command: int, woken: int) -> int:
    while 0 not in select.select([0, woken], [], [])[0]:
        os.read(woken, 1024)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])
    return -signal.SIGKILL


def wait_for_server(command: int, woken: int) -> int:
    """Watches for the input's end without reading it. SIGTERM comes after one grace period."""
    import time

    watched = select.poll()
    watched.register(0, select.POLLHUP)
    watched.register(woken, select.POLLIN)
    deadline, warned = None, False
    while True:
        left = None if deadline is None else max(deadline - time.monotonic(), 0) * 1000
        ready = dict(watched.poll(left))
        if woken in ready:
            os.read(woken, 1024)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command:
                    return os.waitstatus_to_exitcode(ended[1])
            continue
        if warned:
            return -signal.SIGKILL
        if 0 in ready:
            watched.unregister(0)
        else:
            os.kill(command, signal.SIGTERM)
            warned = True
        deadline = time.monotonic() + SERVER_GRACE_SECONDS


def end_all(group: int) -> None:
    kill(-group)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in children():
                    kill(child)
                os.wait()
    except ChildProcessError:
        return


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def kill(target: int) -> None:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:
        return


if __name__ == "__main__":
    sys.exit(main())

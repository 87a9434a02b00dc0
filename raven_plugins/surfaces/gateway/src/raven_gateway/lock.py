"""One gateway to a home. The lock dies with its process, so nothing is ever left to clean up."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import portalocker

from raven_kernel import ConfigError, RavenError, open_private, tr


@contextmanager
def only_gateway(home: Path) -> Iterator[None]:
    with open_private(home / "gateway" / "lock", "ab") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            text = tr("A gateway already runs on {home}. See `raven gateway status`.", home=home)
            raise ConfigError(text) from None
        file.truncate(0)
        file.write(b"%d" % os.getpid())
        file.flush()
        # Probes try this second lock and never the first, so none can make a start fail.
        with open_private(home / "gateway" / "alive", "ab") as alive:
            portalocker.lock(alive, portalocker.LOCK_EX)
            yield


def is_running(home: Path) -> bool:
    try:
        with (home / "gateway" / "alive").open("rb") as alive:
            portalocker.lock(alive, portalocker.LOCK_SH | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return True
    except FileNotFoundError:
        pass
    except (OSError, portalocker.LockException) as error:
        text = tr("Whether a gateway runs is unknown: {why}", why=error)
        raise RavenError(text) from None
    return False


def send_signal(home: Path, number: int) -> None:
    """The recorded id proves nothing: it may be stale, or another container's."""
    import psutil

    lock = home / "gateway" / "lock"
    with suppress(OSError, ValueError, OverflowError, psutil.Error):
        process = psutil.Process(int(lock.read_bytes()))
        if str(lock.resolve()) in (each.path for each in process.open_files()):
            return process.send_signal(number)
    text = tr(
        "No process that can be seen from here holds {file}, so none was signalled. "
        "Use the container or the account that started the gateway.",
        file=lock,
    )
    raise RavenError(text)

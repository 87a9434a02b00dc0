"""One gateway to a home. The lock dies with its process, so nothing is ever left to clean up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import portalocker

from raven_kernel import ConfigError, open_private, tr


@contextmanager
def only_gateway(home: Path) -> Iterator[None]:
    with open_private(home / "gateway" / "lock", "ab") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            text = tr("A gateway already runs on {home}. See `raven gateway status`.", home=home)
            raise ConfigError(text) from None
        yield

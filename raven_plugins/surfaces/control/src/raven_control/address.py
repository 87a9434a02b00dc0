"""Where a client finds the plane: its address and its token, in the home."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raven_control.errors import Disconnected
from raven_kernel import tr, write_private

FORMAT = 1
HOST = "127.0.0.1"
PROTOCOL = "raven"


@contextmanager
def published(home: Path, port: int, token: str) -> Iterator[None]:
    address_file, token_file = _files(home)
    write_private(token_file, token.encode())
    write_private(address_file, json.dumps({"format": FORMAT, "port": port}).encode())
    try:
        yield
    finally:
        address_file.unlink(missing_ok=True)
        token_file.unlink(missing_ok=True)


def look_up(home: Path) -> tuple[int, str]:
    """The port and the token."""
    address_file, token_file = _files(home)
    try:
        address = json.loads(address_file.read_bytes())
        if address["format"] != FORMAT:
            text = tr("{file} was written by a newer Raven. Upgrade to open it.", file=address_file)
            raise Disconnected(text)
        return int(address["port"]), token_file.read_text("ascii").strip()
    except FileNotFoundError:
        text = tr(
            "No control plane is open on {home}. The gateway is stopped, is starting, or runs "
            "without the control plugin.",
            home=home,
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        text = tr("{file}: cannot read it: {why}.", file=address_file, why=error)
    raise Disconnected(text)


def _files(home: Path) -> tuple[Path, Path]:
    return home / "gateway" / "control.json", home / "secrets" / "control" / "token"

"""One folder of an IMAP server, which is only ever read."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from ssl import SSLContext

from imapclient import IMAPClient, exceptions  # type: ignore[import-untyped]

from raven_email.settings import Server
from raven_email.trouble import Refused, Undecided, not_let_in, unreachable
from raven_kernel import RavenError, explain, in_thread, tr

CALL_SECONDS = 60
PIECE_BYTES = 1_000_000
# Attachments of 25 MB, as they are encoded.
MOST_MAIL_BYTES = 36_000_000


@dataclass(frozen=True)
class Mail:
    raw: bytes
    arrived: float


class Folder:
    """Its methods block."""

    def __init__(self, client: IMAPClient, name: str) -> None:
        self._client, self._name = client, name
        self.idles: bool = client.has_capability("IDLE")

    def look(self) -> tuple[int, int]:
        """UIDVALIDITY, and a UID that no mail is above and that no later mail will have."""
        try:
            state = self._client.select_folder(self._name, readonly=True)
        except exceptions.IMAPClientAbortError:
            raise
        except exceptions.IMAPClientError as error:
            text = tr("Cannot open the folder {name!r}: {why}", name=self._name, why=error)
            raise RavenError(text) from None
        following = state.get(b"UIDNEXT")
        return state[b"UIDVALIDITY"], following - 1 if following else max(self.after(0), default=0)

    def after(self, uid: int) -> list[int]:
        # The range has the last mail in it even if that is below its start.
        return [each for each in self._client.search(["UID", f"{uid + 1}:*"]) if each > uid]

    def since(self, moment: float) -> list[int]:
        # A search knows only days, and in the server's time zone.
        uids = self._client.search(["SINCE", datetime.fromtimestamp(moment - 86400, UTC).date()])
        dates = self._client.fetch(uids, ["INTERNALDATE"]).items()
        return [uid for uid, each in dates if each[b"INTERNALDATE"].timestamp() >= int(moment)]

    def fetch(self, uid: int, beat: Callable[[], None] = lambda: None) -> Mail | None:
        """`None` if it has been deleted. It comes in pieces, so that a slow line is no stall."""
        try:
            if not (facts := self._client.fetch([uid], ["RFC822.SIZE", "INTERNALDATE"]).get(uid)):
                return None
            raw = bytearray()
            while max(facts[b"RFC822.SIZE"], len(raw)) <= MOST_MAIL_BYTES:
                answer = self._client.fetch([uid], [f"BODY.PEEK[]<{len(raw)}.{PIECE_BYTES}>"])
                raw += (piece := answer[uid][b"BODY[]<%d>" % len(raw)] or b"")
                beat()
                if len(piece) < PIECE_BYTES:
                    return Mail(bytes(raw), facts[b"INTERNALDATE"].timestamp())
        except (exceptions.IMAPClientError, KeyError, OSError) as error:
            raise Undecided(tr("it cannot be fetched: {why}", why=explain(error))) from error
        raise Refused(tr("it is larger than {most:,} bytes", most=MOST_MAIL_BYTES))

    def idle(self, seconds: float) -> None:
        self._client.idle()
        self._client.idle_check(seconds)
        self._client.idle_done()


@asynccontextmanager
async def opened(server: Server, name: str, tls: SSLContext) -> AsyncIterator[Folder]:
    client = None
    try:
        direct = server.security == "tls"
        client = await in_thread(
            IMAPClient, server.host, server.port, ssl=direct, ssl_context=tls, timeout=CALL_SECONDS
        )
        await in_thread(_log_in, client, server, tls)
        yield await in_thread(Folder, client, name)
    except exceptions.LoginError:
        raise not_let_in(server) from None
    except (exceptions.IMAPClientError, OSError) as error:
        raise unreachable(server, error) from error
    finally:
        if client:
            with suppress(OSError):  # this wakes a thread that still waits on it
                socket.socket.shutdown(client.socket(), socket.SHUT_RDWR)
            with suppress(OSError):
                client.shutdown()


def _log_in(client: IMAPClient, server: Server, tls: SSLContext) -> None:
    client.normalise_times = False
    if server.security == "starttls":
        client.starttls(tls)
    if (server.username + server.password).isascii():
        client.login(server.username, server.password)
    else:
        client.plain_login(server.username, server.password)
    if client.has_capability("ID"):  # some servers open no folder for a nameless client
        client.id_({"name": "Raven"})

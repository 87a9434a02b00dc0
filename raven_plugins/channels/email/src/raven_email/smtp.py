"""Writes a mail, and hands it to the SMTP server."""

import mimetypes
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from pathlib import Path
from ssl import SSLContext

import aiosmtplib

from raven_channels import Undeliverable, escaped, to_html
from raven_email.heading import one_line
from raven_email.ledger import Thread
from raven_email.settings import Server, Settings
from raven_email.trouble import not_let_in, unreachable
from raven_kernel import RavenError, tr

# Encoded, this stays under the 25 MB that large providers take.
MOST_FILE_BYTES = 18_000_000
CALL_SECONDS, DATA_SECONDS, QUIT_SECONDS = 30, 500, 2
LOGIN_NEEDED, TOO_LARGE = 530, 552


class Policy(policy.EmailPolicy):
    """An id that was folded or encoded would match no mail."""

    def fold_binary(self, name: str, value: str) -> bytes:
        if name in ("Message-ID", "In-Reply-To", "References"):
            return f"{name}: {value}\r\n".replace("> <", ">\r\n <").encode()
        return super().fold_binary(name, value)


class TooLarge(Undeliverable):
    pass


def compose(settings: Settings, to: str, thread: Thread, id: str, now: datetime) -> EmailMessage:
    mail = EmailMessage(Policy(linesep="\r\n", cte_type="7bit"))
    mail["From"] = Address(settings.name, addr_spec=settings.address)
    mail["To"], mail["Date"], mail["Message-ID"] = to, now, id
    subject = _inert(thread.subject)
    if thread.references:
        mail.set_raw("In-Reply-To", thread.references[-1])
        mail.set_raw("References", " ".join(thread.references))
        subject = subject if re.match("(?i)re:", subject) else f"Re: {subject}"
    mail["Subject"] = subject
    mail["Auto-Submitted"] = "auto-replied" if thread.references else "auto-generated"
    mail["X-Auto-Response-Suppress"] = "All"
    return mail


def fill(mail: EmailMessage, text: str, files: Sequence[Path], room: int) -> bytes:
    """A file that cannot go is named in the text, which goes all the same."""
    contents = []
    for file in files:
        try:
            if (size := file.stat().st_size) <= room:
                contents.append((_inert(file.name), file.read_bytes()))
                room -= size
                continue
            note = tr("The file {name} is too large for this mail.", name=file.name)
        except OSError:
            note = tr("The file {name} can no longer be read.", name=file.name)
        text += f"\n\n{escaped(note)}"
    text = text.encode(errors="replace").decode()
    mail.set_content(text)
    mail.add_alternative(to_html(text), subtype="html")
    for name, content in contents:
        kind, packed = mimetypes.guess_type(name)
        if not kind or packed or kind.startswith(("message/", "multipart/")):
            kind = "application/octet-stream"
        mail.add_attachment(content, *kind.split("/"), filename=name)
    return mail.as_bytes()


@asynccontextmanager
async def submitted(
    settings: Settings, tls: SSLContext, to: str, mail: bytes
) -> AsyncIterator[None]:
    """The block runs as soon as the server has the mail, since taking leave may be slow."""
    async with connected(settings.smtp, tls) as client:
        try:
            await client.sendmail(settings.address, [to], mail, timeout=DATA_SECONDS)
        except aiosmtplib.SMTPRecipientsRefused as error:
            raise _refusal(settings.smtp, error.recipients[0]) from None
        except aiosmtplib.SMTPResponseException as error:
            raise _refusal(settings.smtp, error) from None
        yield


@asynccontextmanager
async def connected(server: Server, tls: SSLContext) -> AsyncIterator[aiosmtplib.SMTP]:
    client = aiosmtplib.SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.security == "tls",
        start_tls=server.security == "starttls",
        tls_context=tls,
        timeout=CALL_SECONDS,
    )
    try:
        await client.connect()
        await client.ehlo()
        if client.supports_extension("auth"):  # a relay of one's own may want no login
            await client.login(server.username, server.password)
        yield client
        with suppress(aiosmtplib.SMTPException, OSError):  # the mail has been taken
            await client.quit(timeout=QUIT_SECONDS)
    except aiosmtplib.SMTPAuthenticationError:
        raise not_let_in(server) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise unreachable(server, error) from error
    finally:
        client.close()


def _refusal(server: Server, error: aiosmtplib.SMTPResponseException) -> RavenError:
    code = error.code
    text = tr("{server} answered {code} {why}", server=server, code=code, why=error.message)
    if code < 500 or code == LOGIN_NEEDED:
        return RavenError(text)
    return TooLarge(text) if code == TOO_LARGE else Undeliverable(text)


def _inert(text: str) -> str:
    """The library decodes an encoded word that it is given, line breaks and all."""
    return one_line(text).replace("=?", "= ?")

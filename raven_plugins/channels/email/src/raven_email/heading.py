"""A mail's header, read so strictly that a signature and Raven cannot see two different mails."""

import re
from dataclasses import dataclass
from email import policy
from email.errors import InvalidHeaderDefect
from email.message import EmailMessage
from email.parser import BytesHeaderParser
from hashlib import sha256

from raven_email.settings import ADDRESS
from raven_email.trouble import Refused
from raven_kernel import tr

MOST_HEADER_BYTES = 200_000
# The library takes quadratic time over a field that it parses.
LONGEST_FIELD = 16_000
# The gateway knows a message again for 30 days. An older one could be played to it twice.
OLDEST_DAYS = 28
HEADER = re.compile(rb"(?:[!-9;-~]++:[^\r\n]*+\r\n(?:[ \t][^\r\n]*+\r\n)*+)++(?:\r\n|\Z)")
SINGLE = ("from", "to", "subject", "date", "content-type", "content-transfer-encoding")
MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,500}>")
AUTOMATIC = {
    "auto-submitted": r"(?!no\b)",
    "precedence": r"bulk|junk|list|auto.reply",
    "return-path": r"<\s*>",
    "content-type": r"multipart/report",
    "list-id": "",
    "list-post": "",
    "list-unsubscribe": "",
    "x-autoreply": "",
    "x-autorespond": "",
    "x-failed-recipients": "",
}
ROBOT = re.compile(r"(mailer-daemon|(do.?not|no).?reply|bounces?)[@+-]|.*-bounces[@+]")


@dataclass(frozen=True)
class Heading:
    """`id` is made of signed parts alone. `ancestors` are the ids that it answers, oldest first."""

    fields: EmailMessage
    id: str
    sender: str
    name: str
    subject: str
    message_id: str
    ancestors: tuple[str, ...]

    @property
    def domain(self) -> str:
        return self.sender.partition("@")[2]


def read_heading(raw: bytes, own_address: str, now: float) -> Heading:
    """Raises `Refused` for all but a person's mail to Raven. Its sender is as yet only a claim."""
    header = HEADER.match(raw[: MOST_HEADER_BYTES + 1])
    if not header or header.end() > MOST_HEADER_BYTES:
        raise Refused(tr("its header is malformed or too long"))
    fields = BytesHeaderParser(EmailMessage, policy=policy.default).parsebytes(header[0])
    for name in SINGLE:
        if len(values(fields, name)) > 1:
            raise Refused(tr("it has more than one {header} header", header=name.title()))
        if any(len(each) > LONGEST_FIELD for each in values(fields, name)):
            raise Refused(tr("its header is malformed or too long"))
    for name, pattern in AUTOMATIC.items():
        if any(re.match(pattern, each, re.IGNORECASE) for each in values(fields, name)):
            raise Refused(tr("a program sent it, as {header} shows", header=name.title()))
    sender, name = _author(fields)
    if sender == own_address or ROBOT.match(sender):
        raise Refused(tr("{sender} is Raven's own address, or a program's", sender=sender))
    recipients = getattr(fields["to"], "addresses", ())
    if own_address not in (each.addr_spec.lower() for each in recipients):
        raise Refused(tr("{sender} did not write it To {own}", sender=sender, own=own_address))
    date = getattr(fields["date"], "datetime", None)
    if not date or abs(now - date.timestamp()) > OLDEST_DAYS * 24 * 3600:
        raise Refused(tr("its Date is missing, or more than {days} days off", days=OLDEST_DAYS))
    subject = one_line(fields.get("subject", ""))
    # A signature survives changes of white space.
    words = ascii((sender, date.timestamp(), subject)).encode() + raw[header.end() :]
    id = sha256(words.translate(None, b" \t\r\n")).hexdigest()
    ancestors = tuple(dict.fromkeys(_ids(fields, "references") + _ids(fields, "in-reply-to")))
    message_id = next(iter(_ids(fields, "message-id")), "")
    return Heading(fields, id, sender, name, subject, message_id, ancestors)


def values(fields: EmailMessage, name: str) -> list[str]:
    """From the top down, and not decoded."""
    return [" ".join(value.split()) for key, value in fields.raw_items() if key.lower() == name]


def one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text[:500]).split())


def _ids(fields: EmailMessage, name: str) -> list[str]:
    return MESSAGE_ID.findall(" ".join(values(fields, name)))


def _author(fields: EmailMessage) -> tuple[str, str]:
    header = fields["from"]
    if header and len(header.addresses) == 1 and header.groups[0].display_name is None:
        (author,), (written,) = header.addresses, values(fields, "from")
        address = author.addr_spec.lower()
        plain = re.search(rf"(^|<){re.escape(address)}($|>$| \([^()]*\)$)", written.lower())
        broken = any(isinstance(each, InvalidHeaderDefect) for each in header.defects)
        if author.addr_spec.isascii() and ADDRESS.fullmatch(address) and plain and not broken:
            return address, "" if "@" in author.display_name else one_line(author.display_name)
    raise Refused(tr("its From header is not one plain address"))

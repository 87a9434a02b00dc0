"""What Raven's channels share, so that a channel is only its transport."""

from raven_channels.attachments import MAX_ATTACHMENT_BYTES, Attachment, WithAttachments
from raven_channels.doorway import Doorway
from raven_channels.letters import Letter, RetryLater, Undeliverable, answer_key
from raven_channels.listening import Listening
from raven_channels.markup import escaped, fenced, to_html
from raven_channels.postman import Postman
from raven_channels.serving import bears, serving
from raven_channels.splitting import split, utf16_units
from raven_channels.transport import Transport, as_transport

__all__ = [
    "MAX_ATTACHMENT_BYTES",
    "Attachment",
    "Doorway",
    "Letter",
    "Listening",
    "Postman",
    "RetryLater",
    "Transport",
    "Undeliverable",
    "WithAttachments",
    "answer_key",
    "as_transport",
    "bears",
    "escaped",
    "fenced",
    "serving",
    "split",
    "to_html",
    "utf16_units",
]

"""What Raven's channels share, so that a channel is only its transport."""

from raven_channels.doorway import Doorway
from raven_channels.letters import Letter, RetryLater, Undeliverable
from raven_channels.listening import Listening
from raven_channels.postman import Postman
from raven_channels.splitting import split, utf16_units
from raven_channels.transport import Transport, as_transport

__all__ = [
    "Doorway",
    "Letter",
    "Listening",
    "Postman",
    "RetryLater",
    "Transport",
    "Undeliverable",
    "as_transport",
    "split",
    "utf16_units",
]

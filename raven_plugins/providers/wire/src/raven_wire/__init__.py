"""What providers share: HTTP streaming, error kinds and the chat-completions format."""

from raven_wire.chat_reply import read_chat_reply
from raven_wire.chat_request import chat_body
from raven_wire.encoding import encode_body, encode_history, fit_id
from raven_wire.endpoint import Endpoint, Vendor
from raven_wire.failures import classify, without_secrets
from raven_wire.http import Http

__all__ = [
    "Endpoint",
    "Http",
    "Vendor",
    "chat_body",
    "classify",
    "encode_body",
    "encode_history",
    "fit_id",
    "read_chat_reply",
    "without_secrets",
]

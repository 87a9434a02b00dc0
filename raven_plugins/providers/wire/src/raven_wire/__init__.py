"""What providers share: HTTP streaming, error kinds and the chat-completions format."""

from raven_wire.caching import Marks, cache_key, caching_if_taken
from raven_wire.chat_reply import read_chat_reply
from raven_wire.chat_request import Dialect, chat_body
from raven_wire.diagnosis import check_key, key_found, key_lacking, models_of
from raven_wire.discovery import discover_models, discover_window
from raven_wire.encoding import (
    data_url,
    encode_body,
    encode_history,
    fit_id,
    mark_last,
    result_text,
)
from raven_wire.endpoint import Endpoint, Vendor
from raven_wire.failures import classify, hiding, without_secrets
from raven_wire.http import LOOPBACK, Http
from raven_wire.ordered import Part, Speech, Thought, message_of, parts_of
from raven_wire.reasoning import EFFORTS, despite_stale_reasoning, nearest_effort
from raven_wire.reply import read_reply

__all__ = [
    "EFFORTS",
    "LOOPBACK",
    "Dialect",
    "Endpoint",
    "Http",
    "Marks",
    "Part",
    "Speech",
    "Thought",
    "Vendor",
    "cache_key",
    "caching_if_taken",
    "chat_body",
    "check_key",
    "classify",
    "data_url",
    "despite_stale_reasoning",
    "discover_models",
    "discover_window",
    "encode_body",
    "encode_history",
    "fit_id",
    "hiding",
    "key_found",
    "key_lacking",
    "mark_last",
    "message_of",
    "models_of",
    "nearest_effort",
    "parts_of",
    "read_chat_reply",
    "read_reply",
    "result_text",
    "without_secrets",
]

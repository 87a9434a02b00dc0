"""Sorts an endpoint's refusals into the kernel's error kinds."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from raven_kernel import ErrorKind, ModelError

KINDS: dict[int, ErrorKind] = {
    401: "auth",
    402: "billing",
    403: "auth",
    404: "not_found",
    405: "not_found",
    408: "timeout",
    409: "server",
    413: "overflow",
    429: "rate_limit",
}
# An error inside a stream has no status of its own.
STATUS_WORDS = {
    "rate_limit": 429,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "invalid_request": 400,
}
OVERFLOW = (
    r"context.(length|window|size|limit)|prompt is too long|input (is )?too long|too many tokens"
    r"|maximum number of tokens allowed|maximum (input|prompt) length|reduce the length"
)
NO_CREDIT = r"insufficient.(quota|balance|credit)|credit balance"
WINDOW = (
    r"(?:maximum context length is|context size \(|n_ctx\W+|tokens > |tokens allowed \()\s*(\d{4,})"
)


def classify(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """`body` is the error as the endpoint sent it: parsed JSON, or text."""
    body = body[0] if isinstance(body, list) and body else body
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = " ".join(str(fields.get("message") or fields.get("detail") or error).split())
    whole = str(body).lower()
    label = f"HTTP {status}: " if status else ""
    if status is None:
        by_words = (code for word, code in STATUS_WORDS.items() if word in whole)
        status = fields["code"] if isinstance(fields.get("code"), int) else next(by_words, 500)

    kind = KINDS.get(status, "server" if status >= 500 else "bad_request")
    if re.search(NO_CREDIT, whole):
        kind = "billing"
    elif kind in ("bad_request", "server") and re.search(OVERFLOW, whole):
        kind = "overflow"
    elif kind in ("bad_request", "server") and re.search(r"\bimage|vision\b", message.lower()):
        kind = "image"
    elif 300 <= status < 400:
        kind, message = "not_found", f"it redirects to {(headers or {}).get('location')}"
    window = re.search(WINDOW, whole) if kind == "overflow" else None
    return ModelError(
        kind,
        label + message,
        retry_after=_retry_after(headers or {}),
        window=int(window[1]) if window else None,
    )


def without_secrets(text: str, headers: Iterable[str]) -> str:
    """Some endpoints quote the key that they were sent, which would end up in logs and chats."""
    for value in headers:
        if len(secret := value.removeprefix("Bearer ")) > 10:
            text = text.replace(secret, "[key]")
    return text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None

"""Sorts an endpoint's refusals into the kernel's error kinds."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from raven_kernel import ErrorKind, ModelError, tr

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
    "billing": 402,
    "not_found": 404,
    "request_too_large": 413,
    "invalid_": 400,
    "_policy": 400,
}
OVERFLOW = (
    r"context.(length|window|size|limit)|prompt is too long|input (is )?too long|too many tokens"
    r"|maximum number of tokens allowed|maximum (input|prompt) length|reduce the length"
)
NO_CREDIT = r"insufficient.(quota|balance|credit)|credit balance"
# Google and xAI answer a wrong key with 400.
WRONG_KEY = r"api key not valid|(invalid|incorrect).api.key"
WINDOW = (
    r"(?:maximum context length is|context size \(|n_ctx\W+|tokens > |tokens allowed \()\s*(\d{4,})"
)
# A shorter key is a placeholder, such as "none", and is likely to be a word of the message too.
SHORTEST_SECRET = 8
MAX_MESSAGE_CHARACTERS = 1000


def classify(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """`body` is the error as the endpoint sent it: parsed JSON, or text."""
    body = _gist(body)
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = " ".join(str(fields.get("message") or fields.get("detail") or error).split())
    # OpenRouter's own message says only that the vendor behind it failed.
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"
    whole = str(body).lower()
    label = f"HTTP {status}: " if status else ""
    if status is None:
        by_words = (code for word, code in STATUS_WORDS.items() if word in whole)
        status = fields["code"] if isinstance(fields.get("code"), int) else next(by_words, 500)

    kind = KINDS.get(status, "server" if status >= 500 else "bad_request")
    if 300 <= status < 400:
        kind, message = (
            "not_found",
            tr("it redirects to {address}", address=(headers or {}).get("location")),
        )
    elif re.search(NO_CREDIT, whole):
        kind = "billing"
    elif kind in ("bad_request", "server"):
        if re.search(WRONG_KEY, whole):
            kind = "auth"
        elif re.search(OVERFLOW, whole):
            kind = "overflow"
        elif re.search(r"\b(image|vision\b)", message.lower()):
            kind = "image"
    window = re.search(WINDOW, whole) if kind == "overflow" else None
    return ModelError(
        kind,
        label + (message or tr("no reason given")),
        retry_after=_retry_after(headers or {}, whole),
        window=int(window[1]) if window else None,
    )


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Some endpoints quote the key that they were sent, which would end up in logs and chats."""
    for value in secrets:
        if len(secret := value.removeprefix("Bearer ")) >= SHORTEST_SECRET:
            text = text.replace(secret, "[key]")
    return text


@contextmanager
def hiding(secrets: Iterable[str]) -> Iterator[None]:
    """A `ModelError` leaves the block without the secrets, and only then is it shortened."""
    try:
        yield
    except ModelError as error:
        error.args = (without_secrets(str(error), secrets)[:MAX_MESSAGE_CHARACTERS],)
        raise error from None


def _gist(body: Any) -> Any:
    if isinstance(body, list) and body:
        return body[0]
    # The markup of a gateway's error page is full of words that mean something here.
    if isinstance(body, str) and body.lstrip().startswith("<"):
        title = re.search(r"<title>([^<]*)", body, re.IGNORECASE)
        return title[1] if title else "a web page"
    return body


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    from calendar import timegm
    from email.utils import parsedate_to_datetime

    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    try:
        return max(0, timegm(parsedate_to_datetime(value).utctimetuple()) - time.time())
    except (ValueError, OverflowError):
        in_body = re.search(r"retrydelay\W+(\d+(?:\.\d+)?)s", body)  # Google's way
        return float(in_body[1]) if in_body else None

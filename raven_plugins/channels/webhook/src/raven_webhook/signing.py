"""The three headers of Standard Webhooks, with more than one key during a rotation."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from raven_kernel import RavenError, tr

# What is signed is joined with full stops, so an id that held one could shift the parts.
SHAPES = {
    "webhook-id": r"[!-\-/-~]{1,256}",
    "webhook-timestamp": r"[0-9]{1,20}",
    "webhook-signature": r"[ -~]+",
}


def signed(keys: list[bytes], id: str, body: bytes) -> dict[str, str]:
    id, now = id.replace(".", "_"), datetime.now(UTC)
    signatures = " ".join(Webhook(key).sign(id, now, body) for key in keys)
    return dict(zip(SHAPES, (id, str(int(now.timestamp())), signatures), strict=True))


def claims_of(headers: Mapping[str, str]) -> dict[str, str]:
    for name, shape in SHAPES.items():
        if not re.fullmatch(shape, headers.get(name, "")):
            text = tr(
                "The header {name} is missing or malformed. An id is up to 256 ASCII characters "
                "with no space or full stop, and a timestamp is whole seconds.",
                name=name,
            )
            raise RavenError(text)
    return {name: headers[name] for name in SHAPES}


def verify(keys: list[bytes], claims: dict[str, str], body: bytes) -> None:
    """The library also refuses a timestamp that is more than five minutes from now."""
    why = ""
    for key in keys:
        try:
            Webhook(key).verify(body, claims, json_parse=False)
        except WebhookVerificationError as error:
            why = str(error)
        else:
            return
    text = tr(
        "{why}. Sign the exact body with this peer's secret and the present time in seconds.",
        why=why,
    )
    raise RavenError(text)

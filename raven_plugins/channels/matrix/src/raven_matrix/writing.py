"""The content of Raven's own messages."""

import json

from raven_channels import to_html
from raven_kernel import Json, well_formed

# An event may have 65,536 bytes. Encryption adds a third, and the server ids and signatures.
CONTENT_BYTES = 44_000


def quiet(content: Json) -> Json:
    """With `m.mentions` there, no "@room" or name in the text notifies anybody."""
    return content | {"m.mentions": {}}


def message(markdown: str, msgtype: str = "m.text") -> Json:
    body = well_formed(markdown)
    formatted = {"format": "org.matrix.custom.html", "formatted_body": to_html(body)}
    return quiet({"msgtype": msgtype, "body": body, **formatted})


def replacement(event: str, markdown: str) -> Json:
    """A client that knows no edits shows the outer copy."""
    new = message(markdown)
    outer = new | {"body": f"* {new['body']}"}
    return outer | {
        "m.new_content": new,
        "m.relates_to": {"rel_type": "m.replace", "event_id": event},
    }


def size(markdown: str) -> int:
    """As an edit, which any message may become, and escaped as it is before encryption."""
    if (unformatted := 4 * len(json.dumps(markdown))) > CONTENT_BYTES:
        return unformatted  # too long anyway, and formatting is slow
    return len(json.dumps(replacement("", markdown)))

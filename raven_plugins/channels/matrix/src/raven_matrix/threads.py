"""An answer goes where its message stood. A thread shares its room's conversation."""

from raven_channels import answer_key
from raven_kernel import Incoming, Json
from raven_matrix.stored import Asked, Ledger

MOST_ASKED = 200
LIVELY_SECONDS = 600


def note(ledger: Ledger, message: Incoming, thread: str, now: float) -> bool:
    """Whether the ledger must be stored before the message is answered."""
    key, asked = answer_key("matrix", message), ledger.asked
    if key in asked or not (message.private or message.addressed):
        return False
    asked[key] = Asked(chat=message.chat, event=message.id, thread=thread, at=now)
    if len(asked) > MOST_ASKED:
        del asked[next(iter(asked))]
    return bool(thread)


def relation(ledger: Ledger, chat: str, key: str, now: float) -> Json:
    """What answers no message, such as a question, goes where the talk is going on."""
    lively = (
        each
        for each in reversed(ledger.asked.values())
        if each.chat == chat and now - each.at < LIVELY_SECONDS
    )
    asked = ledger.asked.get(key.partition("-")[0]) or next(lively, None)
    if not (asked and asked.thread):
        return {}
    fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": asked.event}}
    return {"m.relates_to": {"rel_type": "m.thread", "event_id": asked.thread, **fallback}}

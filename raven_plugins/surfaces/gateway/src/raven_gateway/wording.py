"""What a chat is told of a turn. It learns an error's kind, and never a vendor's text."""

from raven_kernel import Reply, Turn, phrase, tr

FAILURES = {
    "auth": phrase("The model's provider refused Raven's key."),
    "bad_request": phrase("The model's provider refused the request."),
    "billing": phrase("The model's provider wants payment."),
    "config": phrase("Raven's settings need mending."),
    "image": phrase("The model cannot read that image."),
    "incomplete": phrase("The model's answer broke off. Try again."),
    "network": phrase("The model could not be reached. Try again later."),
    "not_found": phrase("The model's provider does not have that model."),
    "overflow": phrase("That is too long for the model."),
    "rate_limit": phrase("The model's rate limit is reached. Try again later."),
    "server": phrase("The model's provider has a fault. Try again later."),
    "timeout": phrase("The model took too long. Try again."),
}
INTERNAL = phrase("Something went wrong in Raven. Its owner can find the cause in the log.")
IN_OUR_OWN_WORDS = {"no_answer", "length", "refusal", "cap"}


def failure_of(reply: Reply) -> str:
    if reply.status != "failed":
        return ""
    if reply.error_kind in IN_OUR_OWN_WORDS and reply.error:
        return reply.error
    return tr(FAILURES.get(reply.error_kind or "", INTERNAL))


async def outbound(text: str, turn: Turn) -> str:
    """The model's words as `after_send` leaves them, for what a turn says besides its reply."""
    if not text:
        return ""
    decision = await turn.raven.hooks.phase("after_send", text=text, turn=turn)
    return next(each for each in (decision.answer, decision.text, text) if each is not None)


def chat_text(reply: Reply) -> str:
    return "\n\n".join(filter(None, [reply.text, failure_of(reply)]))

"""A history in short, one line a step, for the model that plans."""

from collections.abc import Sequence

from raven_curator.cut import Cut, newest
from raven_curator.history import said
from raven_kernel import Message, estimate_tokens

# In bytes, as tokens are estimated: in characters, Chinese would take three times its share.
MOST_WIDTH, LEAST_WIDTH = 400, 50
# Its notes come back as the agent's own, so a stranger's text must not reach the planner.
WITHHELD = "(a stranger's text, withheld)"


def for_the_planner(message: Message) -> str:
    return WITHHELD if message.untrusted else said(message)


def manifest(cut: Cut, room: int) -> str:
    """The steps in view, and those that left it unseen. If they are too many, the newest."""
    before, stays = cut.before, cut.essentials()
    unseen = cut.history.steps(newest(before.state_through, before.through))
    steps = sorted({*cut.in_view, *unseen}, key=lambda step: step.start)
    width = max(min(2 * room // len(steps), MOST_WIDTH), LEAST_WIDTH)
    lines: list[str] = []
    for step in reversed(steps):
        messages = cut.messages[step.start : step.stop]
        score = cut.relevance.get(step.start)
        standing = "archived" if score is None else f"{score:.2f}"
        standing = "stays" if step.start in stays else standing
        tokens = sum(each.tokens for each in messages)
        line = f"#{step.start} {messages[0].role} {tokens}t {standing}: {_snippet(messages, width)}"
        if (room := room - estimate_tokens(line)) < 0:
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def _snippet(step: Sequence[Message], width: int) -> str:
    """Speech gets the whole width. A call and its result get less."""
    texts = [text for each in step[:2] if (text := for_the_planner(each))]
    share = width // 4 if step[0].calls else width
    lines = (" ".join(text[: 2 * share].split()).encode(errors="replace") for text in texts)
    return " -> ".join(line[:share].decode(errors="ignore") for line in lines)

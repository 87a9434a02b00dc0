"""How much one person may send."""

from dataclasses import dataclass, field

from raven_access.settings import Limits
from raven_kernel import tr


@dataclass
class Allowance:
    """A leaky bucket. A refusal is told once, until a message has got through again."""

    used: float = 0
    at: float = 0
    told: set[str] = field(default_factory=set)

    def refusal(self, text: str, limits: Limits, now: float) -> str | None:
        """`None` if the message may pass, and empty if its sender has been told why not."""
        regained = max(now - self.at, 0) * limits.messages / limits.seconds
        self.used, self.at = max(self.used - regained, 0), now
        if len(text) > limits.characters:
            why = tr(
                "That message was left unread: one may hold {most:,} characters. Send less.",
                most=limits.characters,
            )
        elif limits.messages and self.used + 1 > limits.messages:
            why = tr(
                "Too many messages: this one and those right after it are left unread. "
                "Wait {seconds:,.0f} s, and send it again.",
                seconds=max(limits.seconds / limits.messages, 1),
            )
        else:
            self.used += bool(limits.messages)
            self.told.clear()
            return None
        is_news = why not in self.told
        self.told.add(why)
        return why * is_news

"""Matches a message against a rule."""

import re

from raven_kernel import Model, TurnRequest
from raven_routing.settings import Rule, listed

PATTERN_SEES = 10_000
PATTERN_SECONDS = 0.05
# Of scripts that put spaces between words. In others, a word is found anywhere.
LETTER = r"[0-9a-z_\xe0-\u052f]"


class Matcher:
    def __init__(self, number: int, rule: Rule, models: list[Model]) -> None:
        self.number, self.rule, self.models = number, rule, models
        self._words = {word: _whole(word.casefold()) for word in listed(rule.words)}
        self._pattern = None
        if rule.pattern:
            import regex

            self._pattern = regex.compile(rule.pattern)

    @property
    def is_binding(self) -> bool:
        """It says what a turn needs or where it belongs, and not only how hard it looks."""
        return bool(self.rule.images or self.rule.origin or self.rule.channel)

    @property
    def reads_the_text(self) -> bool:
        return bool(self._words or self._pattern)

    def match(self, request: TurnRequest, folded: str) -> list[str] | None:
        """Its conditions as they were met. Raises `TimeoutError` if the pattern runs away."""
        rule, length = self.rule, len(request.text)
        if (
            rule.images not in (None, bool(request.images))
            or length < (rule.min_length or 0)
            or (rule.max_length is not None and length > rule.max_length)
            or (rule.origin and request.origin not in listed(rule.origin))
            or (rule.channel and request.actor.channel not in listed(rule.channel))
        ):
            return None
        word = next((word for word, whole in self._words.items() if whole.search(folded)), None)
        if self._words and word is None:
            return None
        text = ends_of(request.text, PATTERN_SEES)
        if self._pattern and not self._pattern.search(text, timeout=PATTERN_SECONDS):
            return None
        met = {
            f'"{word}"': word,
            f"/{rule.pattern}/": rule.pattern,
            f"length {length:,} >= {rule.min_length or 0:,}": rule.min_length,
            f"length {length:,} <= {rule.max_length or 0:,}": rule.max_length,
            f"images = {len(request.images)}": rule.images,
            f"origin = {request.origin}": rule.origin,
            f"channel = {request.actor.channel}": rule.channel,
        }
        return [said for said, condition in met.items() if condition is not None]


def ends_of(text: str, each: int) -> str:
    """What is asked about a long paste stands before or after it."""
    return text if len(text) <= 2 * each else f"{text[:each]}\n{text[-each:]}"


def _whole(phrase: str) -> re.Pattern[str]:
    first, *others = map(re.escape, phrase.split())
    # With the letters first and the boundary after them, the search skips ahead quickly.
    opening = f"(?<!{LETTER}{first})" if re.match(LETTER, phrase) else ""
    closing = f"(?!{LETTER})" if re.match(LETTER, phrase[-1]) else ""
    return re.compile(r"\s+".join([first + opening, *others]) + closing)

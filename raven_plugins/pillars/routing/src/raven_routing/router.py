"""Makes the choice, and says why."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from raven_kernel import (
    ConfigError,
    Model,
    Origin,
    Raven,
    RavenError,
    Service,
    Turn,
    nearest,
    tr,
)
from raven_routing.conversation import NAME, Conversation
from raven_routing.roster import Roster, distinct
from raven_routing.rules import Matcher
from raven_routing.settings import Settings

if TYPE_CHECKING:
    from raven_routing.examples import Examples
    from raven_routing.weighing import Bid

PURPOSES = ("main", "subagent", "curator", "judge", "sentinel", "memory", "skill_forge")
MISSPELT_AT = 0.75
RUNNERS_UP = 2
QUOTED = 25
CHOSEN_MODELS = Service[Callable[[Turn], list[Model]]]("chosen_models")


@dataclass
class Choice:
    """`models` is the chosen one and all its fallbacks, and `reasons` are for a person."""

    by: Literal["default", "user", "purpose", "rule", "follow_up", "examples", "window"] = "default"
    models: list[Model] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    bids: "list[Bid]" = field(default_factory=list)
    binding: bool = False


class Router:
    def __init__(self, raven: Raven, settings: Settings) -> None:
        self._raven, self._settings = raven, settings
        self.roster = roster = Roster(raven, settings)
        self.purposes = {
            self._spelt_right(purpose): roster.find(names, roster.place("purposes", purpose))
            for purpose, names in settings.purposes.items()
        }
        self._rules = [
            Matcher(n + 1, rule, roster.find(rule.use, roster.place("rules", n, "use")))
            for n, rule in enumerate(settings.rules)
        ]
        self.examples: Examples | None = None

    @property
    def reads_messages(self) -> bool:
        return bool(self._rules or self.examples)

    def is_known(self, purpose: str) -> bool:
        return purpose in PURPOSES or purpose in self._raven.plugins

    async def choose(self, purpose: str, turn: Turn) -> Choice:
        choice, rules, examples = Choice(), self._rules, self.examples
        if purpose == "main" and (own := self._the_conversations_own(turn)):
            reason = tr("{model} answers: it was set with /model.", model=own[0].model)
            return Choice("user", own, [reason])
        if purpose != "main":
            rules, examples = [], None
        elif turn.request.origin == Origin.SUBAGENT and "subagent" in self.purposes:
            purpose, examples = "subagent", None
            rules = [each for each in rules if each.rule.origin]
        elif self.roster.overruled:
            models = self.roster.configured
            reason = tr("{model} answers: it was named for this run.", model=models[0].model)
            return Choice("user", models, [reason])

        usual = [*self.purposes.get(purpose, ()), *self.roster.configured]
        if not (rules or examples):
            self._by_purpose(choice, purpose, usual)
            choice.models = distinct(usual)
            return choice

        conversation = Conversation(turn)
        last = conversation.last_of([*usual, *self.roster.known.values()])
        follows = last if last and conversation.carries_on else None
        self._by_rule(choice, rules, turn, bool(follows))
        if follows and not choice.models:
            choice.by, choice.models = "follow_up", [follows]
            text = tr(
                "{model} stays: the message is a follow-up.", model=self.roster.label(follows)
            )
            choice.reasons.append(text)
        if examples and not choice.models:
            await self._by_examples(choice, examples, turn, conversation)
        if not choice.models:
            self._by_purpose(choice, purpose, usual)
        choice.models = distinct([*choice.models, *usual])
        if choice.models and choice.models[0] != last:
            self._mind_the_window(choice, conversation, last)
            self._count_the_loss(choice, conversation, last)
        return choice

    def _the_conversations_own(self, turn: Turn) -> list[Model]:
        with suppress(ConfigError):  # whoever keeps the choice tells the person
            if chosen := self._raven.find(CHOSEN_MODELS):
                return chosen(turn)
        return []

    def _by_purpose(self, choice: Choice, purpose: str, usual: list[Model]) -> None:
        if purpose in self.purposes:
            choice.by, name = "purpose", self.roster.label(usual[0])
            choice.reasons.append(tr("{model} is set for {purpose}.", model=name, purpose=purpose))
        elif usual:
            name = self.roster.label(usual[0])
            choice.reasons.append(tr("No choice: the configured {model} answers.", model=name))

    def _by_rule(self, choice: Choice, rules: list[Matcher], turn: Turn, follows: bool) -> None:
        folded = turn.request.text.casefold() if any(each.rule.words for each in rules) else ""
        for each in rules:
            if follows and not each.reads_the_text:
                continue
            try:
                met = each.match(turn.request, folded)
            except TimeoutError:
                text = tr(
                    "Rule {number} is passed over: its pattern is too slow.", number=each.number
                )
                choice.reasons.append(text)
                continue
            if met is not None:
                choice.by, choice.models, choice.binding = "rule", each.models, each.is_binding
                text = tr(
                    "Rule {number} chooses {model}: {conditions}.",
                    number=each.number,
                    model=self.roster.label(each.models[0]),
                    conditions=", ".join(met),
                )
                choice.reasons.append(text)
                return

    async def _by_examples(
        self, choice: Choice, examples: "Examples", turn: Turn, conversation: Conversation
    ) -> None:
        from raven_routing.weighing import weigh

        try:
            near = await examples.near(turn.request.text)
        except RavenError as error:
            await self._raven.report(NAME, tr("the examples could not be searched"), error, turn)
            return
        qualities = examples.qualities(near, needed := self._settings.min_examples)
        if len(qualities) < 2:
            text = tr(
                "Near examples: {count}. A choice needs {needed} that rate each of two models.",
                count=len(near),
                needed=needed,
            )
            choice.reasons.append(text)
            return
        thrift = self._settings.thrift
        choice.by, choice.bids = "examples", weigh(qualities, conversation, thrift)
        choice.models = [bid.model for bid in choice.bids[: 1 + RUNNERS_UP]]
        choice.reasons += [
            tr(
                '{count} near examples choose {model}. Nearest: "{text}"',
                count=len(near),
                text=_opening(near[0].text),
                model=self.roster.label(choice.models[0]),
            ),
            tr(
                "Score = quality - {thrift:g} x cost / top uncached cost, for {tokens:,} tokens.",
                thrift=thrift,
                tokens=conversation.tokens,
            ),
            *(bid.describe(self.roster.label(bid.model)) for bid in choice.bids),
        ]

    def _mind_the_window(self, choice: Choice, talk: Conversation, last: Model | None) -> None:
        chosen, room_of = choice.models[0], self._raven.models.known_room
        if choice.binding or talk.tokens <= (room := room_of(chosen)):
            return
        ranked = [bid.model for bid in choice.bids]
        others = [*ranked, *choice.models[1:], *filter(None, [last])]
        # Where none has room enough, the one in use at least forgets no more than it must.
        better = next((each for each in others if talk.tokens <= room_of(each)), None) or last
        if better and room_of(better) > room:
            choice.by, choice.models = "window", distinct([better, *choice.models[1:], chosen])
            text = tr(
                "{model} answers instead: {chosen} has room for {room:,} of {tokens:,} tokens.",
                model=self.roster.label(better),
                chosen=self.roster.label(chosen),
                room=room,
                tokens=talk.tokens,
            )
            choice.reasons.append(text)

    def _count_the_loss(self, choice: Choice, talk: Conversation, last: Model | None) -> None:
        if last is None or last.identity == choice.models[0].identity:
            return
        name = self.roster.label(last)
        choice.reasons.append(
            tr("Leaving {model} gives up {tokens:,} cached tokens.", model=name, tokens=tokens)
            if (tokens := talk.cached(last.identity))
            else tr("Leaving {model} loses nothing: it has no warm cache.", model=name)
        )

    def _spelt_right(self, purpose: str) -> str:
        """Any plugin may ask for any purpose, so only a near miss is sure to be wrong."""
        if not self.is_known(purpose) and (meant := nearest(purpose, PURPOSES, MISSPELT_AT)):
            text = tr("there is no such purpose. Did you mean {name!r}?", name=meant)
            raise ConfigError(f"{self.roster.place('purposes', purpose)}: {text}")
        return purpose


def _opening(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= QUOTED else f"{line[:QUOTED]}..."


ROUTER = Service[Router]("router")

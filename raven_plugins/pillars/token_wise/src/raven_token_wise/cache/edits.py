"""What plugins did to a request on its way, as their hooks' results show it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from raven_kernel import Decision, HookResult, Message, ModelRequest, Turn

HOOKS = {
    "add_instructions",
    "before_iteration",
    "before_model_call",
    "fit_history",
    "prepare_request",
}
STATE = "token_wise.edits"
WINDOW = ""


class Edit(NamedTuple):
    hook: str
    plugin: str
    before: ModelRequest
    after: ModelRequest


class Rewrite(NamedTuple):
    """A change to the messages by a plugin, or by the kernel's `WINDOW` fit."""

    who: str
    deliberate: bool
    before: Sequence[Message]
    after: Sequence[Message]

    def removed(self, message: Message | None) -> bool:
        return message in self.before and message not in self.after

    def added(self, message: Message | None) -> bool:
        return message in self.after and message not in self.before


@dataclass
class Edits:
    """The `instructions` are a turn's; the rest is one step's. Nothing is copied or compared."""

    instructions: dict[str, str] = field(default_factory=dict)
    tool_pickers: list[str] = field(default_factory=list)
    made: list[Edit] = field(default_factory=list)

    def editors_of(self, part: str) -> list[Edit]:
        return [e for e in self.made if getattr(e.before, part) != getattr(e.after, part)]

    def rewrites(self, history: Sequence[Message], sent: Sequence[Message]) -> list[Rewrite]:
        """In order. What changed between the fitting hooks and the last ones is the kernel's."""
        early: list[Rewrite] = []
        late: list[Rewrite] = []
        for hook, plugin, before, after in self.editors_of("messages"):
            if not _only_appends_a_tail(before.messages, after.messages):
                rewrite = Rewrite(plugin, hook == "fit_history", before.messages, after.messages)
                (late if hook == "prepare_request" else early).append(rewrite)
        given, left = early[-1].after if early else history, late[0].before if late else sent
        cut = tuple(left[: len(given)]) != tuple(given[: len(left)])
        return [*early, *([Rewrite(WINDOW, True, given, left)] if cut else []), *late]


def of_the_loop(request: ModelRequest, turn: Turn) -> bool:
    """A plugin's own call may have the purpose "main" too, but not the session's memo."""
    return request.purpose == "main" and request.memo is turn.session.memo


def record(seen: HookResult) -> None:
    if seen.result is None or seen.hook not in HOOKS:
        return
    turn = seen.arguments["turn"]
    edits = turn.state.setdefault(STATE, Edits())
    match seen.result:
        case str() if seen.hook == "add_instructions":
            edits.instructions[seen.plugin] = seen.result
        case Decision(tools=tools) if tools is not None:
            edits.tool_pickers.append(seen.plugin)
        case ModelRequest() if "request" in seen.arguments and of_the_loop(seen.result, turn):
            edits.made.append(Edit(seen.hook, seen.plugin, seen.arguments["request"], seen.result))


def take(turn: Turn) -> Edits:
    """The edits of the step that has just been answered."""
    edits: Edits = turn.state.get(STATE) or Edits()
    turn.state[STATE] = Edits(edits.instructions)
    return edits


def _only_appends_a_tail(before: tuple[Message, ...], after: tuple[Message, ...]) -> bool:
    return after[: len(before)] == before and not any(each.turn for each in after[len(before) :])

"""Puts tool calls together from streamed fragments. Servers differ in how they number them."""

import json
from dataclasses import dataclass, field

from raven_kernel import Json, Model, ToolCall, parse_call
from raven_wire.encoding import storable


@dataclass
class _Draft:
    index: int | None
    id: str
    name: str
    fragments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    named_again: bool = False

    def is_complete(self) -> bool:
        if not (self.fragments and self.fragments[-1].rstrip().endswith("}")):
            return False
        try:
            json.loads("".join(self.fragments), strict=False)
        except (ValueError, RecursionError):
            return False
        return True


class Calls:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def take(self, part: Json, whole: bool) -> None:
        function = part.get("function") or {}
        index, call_id, name = part.get("index"), str(part.get("id") or ""), function.get("name")
        name, arguments = str(name or ""), function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)

        draft = None if whole else self._continued(index, call_id, name)
        if (
            draft
            and draft.named_again
            and arguments.lstrip().startswith("{")
            and draft.is_complete()
        ):
            call_id, name, draft = call_id or draft.id, draft.name, None
        if draft is None:
            self._drafts.append(draft := _Draft(index, call_id, name))
        if arguments:
            draft.fragments.append(arguments)
        # Whatever else rides on a call, such as a signature, goes back as it came.
        draft.extra |= _others(part, "index", "id", "type", "function")
        if inner := _others(function, "name", "arguments"):
            draft.extra["function"] = inner

    def _continued(self, index: int | None, call_id: str, name: str) -> _Draft | None:
        """The call that a fragment adds to, or `None` if it begins another."""
        same_place = [draft for draft in self._drafts if index is None or draft.index == index]
        same_id = [draft for draft in same_place if call_id and draft.id == call_id]
        if not same_place:
            return None
        draft = (same_id or same_place)[-1]
        if name and draft.name and call_id and draft.id and not same_id:
            return None
        if name and name == draft.name:
            draft.named_again = True
        elif name and draft.name and (call_id or draft.fragments):
            return None
        else:
            draft.name += name
        draft.id = draft.id or call_id
        return draft

    def finished(self, model: Model, cut_off: bool) -> tuple[ToolCall, ...]:
        """A server may close the JSON of a call that it cut off, so the last one is not trusted."""
        return tuple(
            parse_call(
                draft.id,
                draft.name,
                "".join(draft.fragments),
                cut_off=cut_off and draft is self._drafts[-1],
                opaque={model.identity: storable(draft.extra)} if draft.extra else None,
            )
            for draft in self._drafts
        )


def _others(fields: Json, *known: str) -> Json:
    return {name: value for name, value in fields.items() if name not in known and value}

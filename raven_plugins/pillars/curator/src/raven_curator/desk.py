"""The eight tools with which a model plans a cut. Nothing takes effect until a plan is accepted."""

from typing import Annotated

from pydantic import Field

from raven_curator.archive import Archive
from raven_curator.cut import Cut
from raven_curator.manifest import for_the_planner
from raven_curator.plan import State
from raven_kernel import Tool, ToolError, Turn, tool

MAX_GOALS, MAX_THREADS, MAX_DECISIONS, MAX_NOTE_CHARACTERS = 8, 12, 20, 300
RETRIEVED_CHARACTERS = 6000


class Desk:
    def __init__(self, cut: Cut, archive: Archive, turn: Turn) -> None:
        self._cut, self._archive, self._turn = cut, archive, turn
        self._archived: set[int] = set()
        self.accepted: dict[int, int] | None = None

    def tools(self) -> dict[str, Tool]:
        methods = (
            self.check_budget,
            self.archive_messages,
            self.retrieve_archived,
            self.search_history,
            self.read_memory,
            self.set_relevance,
            self.update_working_state,
            self.build_context,
        )
        built = (tool(name=f"curator_{each.__name__}")(each).build() for each in methods)
        return {each.name: each for each in built}

    async def check_budget(self, include_message_ids: list[int]) -> str:
        """Test whether a plan would fit."""
        kept = self._within_budget(include_message_ids)
        return f"It fits: {self._cut.size(kept)} tokens."

    async def archive_messages(self, message_ids: list[int]) -> str:
        """Leave these steps out of view, whatever their relevance."""
        starts = self._starts(message_ids)
        self._archived.update(starts)
        staying = sorted(starts & self._cut.essentials().keys())
        return f"Archived, but {staying} must stay in view." if staying else "Archived."

    async def retrieve_archived(self, message_ids: list[int]) -> str:
        """Read steps word for word."""
        cut = self._cut
        ids = [i for start in sorted(self._starts(message_ids)) for i in cut.history.step(start)]
        share = RETRIEVED_CHARACTERS // max(len(ids), 1)
        return "\n".join(f"#{i}: {for_the_planner(cut.messages[i])[:share]}" for i in ids)

    async def search_history(self, query: str) -> str:
        """Find messages by keywords, archived ones too."""
        found = await self._archive.search(query, len(self._cut.messages))
        trusted = (each for each in found if not self._cut.messages[each.id].untrusted)
        return "\n".join(f"#{each.id}: {each.snippet}" for each in trusted) or "Nothing was found."

    async def read_memory(self) -> str:
        """Read what is known of the user, and the working state."""
        known = await self._turn.raven.hooks.collect("describe_user", str, turn=self._turn)
        parts = (*(each[:RETRIEVED_CHARACTERS] for each in known), str(self._cut.state))
        return "\n\n".join(filter(None, parts)) or "There is nothing yet."

    async def set_relevance(
        self, message_ids: list[int], relevance: Annotated[float, Field(ge=0, le=1)]
    ) -> str:
        """Rescore steps. The most relevant are kept first, at later cuts too."""
        self._cut.relevance |= dict.fromkeys(self._starts(message_ids), relevance)
        return "Rescored."

    async def update_working_state(
        self,
        goals: list[str] | None = None,
        open_threads: list[str] | None = None,
        decisions: list[str] | None = None,
    ) -> str:
        """Replace the lists that you give; the others carry on. Finished tasks are no goals."""
        old = self._cut.state
        state = State(
            goals=_notes(goals, old.goals, MAX_GOALS),
            open_threads=_notes(open_threads, old.open_threads, MAX_THREADS),
            decisions=_notes(decisions, old.decisions, MAX_DECISIONS),
        )
        if not str(state):
            raise ToolError("The state would be empty. Give at least one note.")
        if not self._cut.accepts(state):
            raise ToolError(f"The state may take {self._cut.budget.for_state} tokens. Say less.")
        self._cut.state = state
        return "Updated."

    async def build_context(self, include_message_ids: list[int] | None = None) -> str:
        """Submit the plan: the steps to keep. Without ids, the most relevant ones are kept."""
        if include_message_ids is None:
            self.accepted = self._cut.by_relevance(self._archived)
        else:
            self.accepted = self._within_budget(include_message_ids)
        return "Accepted."

    def _within_budget(self, ids: list[int]) -> dict[int, int]:
        cut, essentials = self._cut, self._cut.essentials()
        kept = cut.with_steps(essentials, self._starts(ids))
        if (excess := cut.size(kept) - cut.size(essentials) - cut.spare(essentials)) > 0:
            raise ToolError(f"That is {excess} tokens too much. Include fewer steps.")
        return kept

    def _starts(self, ids: list[int]) -> set[int]:
        if unknown := [each for each in ids if not 0 <= each < len(self._cut.messages)]:
            raise ToolError(f"There are no messages {unknown[:10]}.")
        return {self._cut.history.step(each).start for each in ids}


def _notes(new: list[str] | None, old: tuple[str, ...], most: int) -> tuple[str, ...]:
    if new is None:
        return old
    notes = tuple(dict.fromkeys(filter(None, (" ".join(each.split()) for each in new))))
    if len(notes) > most or any(len(each) > MAX_NOTE_CHARACTERS for each in notes):
        raise ToolError(f"Give {most} notes of {MAX_NOTE_CHARACTERS} characters at most.")
    return notes

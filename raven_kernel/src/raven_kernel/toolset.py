"""The tools of one step: those whose schemas are sent, and those that are loaded on demand."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, groupby, zip_longest

from raven_kernel.arguments import parse_call
from raven_kernel.errors import ToolError, suggest
from raven_kernel.language import english
from raven_kernel.messages import Json, ToolCall
from raven_kernel.services import MATCHER
from raven_kernel.tools import Tool, tool
from raven_kernel.turns import Turn

SEARCH, CALL = "tool_search", "tool_call"
MENU_CHARACTERS = 1200


class Toolset:
    def __init__(self, tools: Iterable[Tool], budget: int) -> None:
        self.tools = tuple(sorted(tools, key=lambda each: each.name))
        self.deferred: list[Tool] = []
        declared = [each for each in self.tools if each.load == "always"]
        for each in self.tools:
            if each.load == "auto" and (size := len(each.schema.encode())) <= budget:
                budget -= size
                declared.append(each)
            elif each.load in ("auto", "on_demand"):
                self.deferred.append(each)
        self.declared = (*declared, *(self._doors() if self.deferred else ()))
        self._by_name = {each.name: each for each in (*self.tools, *self.declared)}

    def get(self, name: str) -> Tool | None:
        return self._by_name.get(name)

    def find(self, name: str) -> Tool:
        if (found := self.get(name)) is None:
            hint = english(suggest(name, self._by_name))
            raise ToolError(f"There is no tool {name[:100]!r}. {hint}")
        return found

    def unwrap(self, call: ToolCall) -> ToolCall:
        """The call inside a `tool_call`, which is the one that gates and events see."""
        name, arguments = call.arguments.get("name"), call.arguments.get("arguments")
        if (
            call.name != CALL
            or not isinstance(name, str)
            or set(call.arguments) - {"name", "arguments"}
        ):
            return call
        if isinstance(arguments, str):
            return parse_call(call.id, name, arguments)
        if isinstance(arguments, dict | None):
            return replace(call, name=name, arguments=arguments or {})
        return call

    def _doors(self) -> tuple[Tool, Tool]:
        """Many servers cannot emit a call to an undeclared tool, so these two are declared."""

        @tool(name=SEARCH, read_only=True)
        async def search(turn: Turn, query: str, limit: int = 5) -> str:
            """Get the schemas of more tools, by name or keyword, to run with tool_call."""
            found = await self._search(query, max(limit, 1), turn)
            if not found:
                return f"No tool matches. There are: {self._menu()}"
            return "\n".join([*(each.schema for each in found), f"Run one with {CALL}."])

        @tool(name=CALL, read_only=True)
        async def call(name: str, arguments: Json) -> str:
            """Run a tool that tool_search found."""
            raise ToolError(f"{CALL} cannot run itself. Give it the name of another tool.")

        door = search.build()
        return replace(
            door, description=f"{door.description} They are: {self._menu()}"
        ), call.build()

    def _menu(self) -> str:
        """If not all fit, names that begin alike take turns, so that no server hides another."""
        names = [each.name for each in self.deferred]
        families = [list(kin) for _, kin in groupby(names, lambda name: name.split("_")[:2])]
        in_turns = [name for row in zip_longest(*families) for name in row if name]
        lengths = accumulate(len(name) + len(", ") for name in in_turns)
        shown = in_turns[: sum(length <= MENU_CHARACTERS for length in lengths)]
        rest = len(names) - len(shown)
        return ", ".join(sorted(shown)) + (f" and {rest} more" if rest else "")

    async def _search(self, query: str, limit: int, turn: Turn) -> list[Tool]:
        """Those that are named, what a plugin's search finds, and those with a word in a name."""
        words = set(re.findall(r"[\w-]+", query.lower()))
        texts = {each.name: each.description for each in self.deferred}
        names = [name for name in texts if name.lower() in words]
        if matcher := turn.raven.find(MATCHER):
            names += await matcher.best(query, texts, limit)
        names += (name for name in texts if any(word in name.lower() for word in words if word[3:]))
        return [self._by_name[name] for name in dict.fromkeys(names)][:limit]

"""The `todo` plugin: a plan that the user can see while a long task runs."""

import re

from raven_kernel import SESSIONS, Notice, SlashCommand, ToolError, Turn, hookimpl, phrase, tool, tr

MAX_ITEMS = 50


@tool(load="always", read_only=True)
async def todo(turn: Turn, items: list[str]) -> str:
    """Show or update your whole plan for a long task. Mark done items [x], the current [>]."""
    if len(items) > MAX_ITEMS:
        raise ToolError(f"A plan may have {MAX_ITEMS} items at most.")
    plan = _lines(items)
    await turn.emit(Notice("\n".join(plan) or tr("The plan is cleared."), "info", plugin="todo"))
    return f"{sum(line.startswith('[x]') for line in plan)} of {len(plan)} done."


async def _show(argument: str, turn: Turn) -> str:
    """The history already holds the plan, as the newest call that went through."""
    messages = (await turn.raven.service(SESSIONS).read(turn.request.session)).messages
    done = {message.call_id for message in messages if message.status == "ok"}
    calls = [c for message in messages for c in message.calls if c.name == "todo" and c.id in done]
    plan = _lines(calls[-1].arguments["items"]) if calls else []
    return "\n".join(f"- {line}" for line in plan) or tr("There is no plan.")


def _lines(items: list[str]) -> list[str]:
    parts = (
        re.fullmatch(r"(?:[-*] )?(?:\[([xX> ]?)\] ?)?(.*)", " ".join(i.split())) for i in items
    )
    return [f"[{(part[1] or ' ').lower()}] {part[2]}" for part in parts if part and part[2]]


@hookimpl
async def register_tools() -> list[object]:
    return [todo]


@hookimpl
async def register_slash_commands() -> list[SlashCommand]:
    return [SlashCommand("todo", phrase("show the agent's plan"), _show)]

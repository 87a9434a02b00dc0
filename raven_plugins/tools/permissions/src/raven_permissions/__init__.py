"""The `permissions` plugin: one waterfall for every tool.

The gate holds its top: hard denies, the user's denies, and commands that destroy work. Whatever
then asks, by any gate or by the mode, reaches the approver, which holds the rest: the user's
allows, grants, the judge, and a person.
"""

from raven_broker import BROKER
from raven_kernel import (
    APPROVER,
    Ask,
    Deny,
    Event,
    Notice,
    Raven,
    SessionDeleted,
    ToolCall,
    Turn,
    hookimpl,
    in_thread,
)
from raven_permissions import specs
from raven_permissions.approver import Waterfall
from raven_permissions.gate import names_no_tool, objection
from raven_permissions.settings import Settings
from raven_permissions.store import forget_session

__all__ = ["Settings"]

provides_default = [APPROVER]
uses = [BROKER]
hookspecs = [specs]
watches = [SessionDeleted]


@hookimpl
async def register_services(settings: Settings) -> dict[object, object]:
    return {APPROVER: Waterfall(settings)}


@hookimpl(tryfirst=True)
async def check_tool_call(call: ToolCall, turn: Turn, settings: Settings) -> Deny | Ask | None:
    if not turn.tool_calls:
        for rule in settings.deny:
            if complaint := names_no_tool(rule, turn.raven):
                await turn.emit(Notice(complaint, plugin="permissions"))
    return objection(call, turn, settings)


@hookimpl
async def on_event(event: Event, raven: Raven) -> None:
    if isinstance(event, SessionDeleted):
        await in_thread(forget_session, raven.home, event.session)

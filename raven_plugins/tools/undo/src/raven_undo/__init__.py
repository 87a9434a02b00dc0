"""The `undo` plugin: records what each turn changes in the workspace, and puts it back."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from raven_kernel import (
    Event,
    Notice,
    Raven,
    SessionDeleted,
    SlashCommand,
    Tool,
    ToolCall,
    ToolFinished,
    Turn,
    TurnEnded,
    hookimpl,
    in_thread,
    phrase,
    tr,
)

if TYPE_CHECKING:
    from raven_undo.recorder import Recorder

FILE_TOOLS = ("write_file", "edit_file")

watches = [SessionDeleted, ToolFinished, TurnEnded]
recalls = True


class Settings(BaseModel):
    max_files: int = Field(100_000, gt=0)
    max_file_megabytes: float = Field(10, gt=0, le=500)
    max_megabytes: float = Field(1000, gt=0)
    keep_turns: int = Field(50, gt=0)
    keep_days: float = Field(30, gt=0)


@hookimpl
async def register_slash_commands() -> list[SlashCommand]:
    return [SlashCommand("undo", phrase("put back the files that the last turn changed"), _undo)]


@hookimpl(tryfirst=True)
async def run_tool(call: ToolCall, tool: Tool, turn: Turn, settings: Settings) -> None:
    if tool.read_only:
        return
    from raven_undo.recorder import Recorder

    recorder = turn.state["undo"] = turn.state.get("undo") or Recorder(turn, settings)
    if call.name in FILE_TOOLS:
        await _record(turn, lambda: recorder.before_write(str(call.arguments.get("path"))))
    elif not recorder.is_ready_for_commands():
        await _record(turn, recorder.before_command)


@hookimpl
async def on_event(event: Event, turn: Turn | None, raven: Raven) -> None:
    if isinstance(event, SessionDeleted):
        from raven_undo.forgetting import forget_session

        await in_thread(forget_session, raven.home, event.session)
    if not (turn and "undo" in turn.state):
        return
    recorder: Recorder = turn.state["undo"]
    finished = isinstance(event, ToolFinished)
    # A tool that is called outside the loop has no turn around it whose end could be waited for.
    if isinstance(event, TurnEnded) or (finished and not turn.iteration):
        del turn.state["undo"]
        await _record(turn, recorder.finish)
    elif finished and recorder.writing:
        await _record(turn, recorder.after_write)


@hookimpl
async def add_context(turn: Turn) -> str | None:
    if not turn.session.turn_of:
        return None
    from raven_undo import notes

    return notes.take(turn.raven.home, turn.request.session, keep=turn.request.ephemeral)


async def _record(turn: Turn, step: Callable[[], None]) -> None:
    """A turn that cannot be recorded still runs."""
    from raven_undo.journal import UndoError

    try:
        await in_thread(step)
    except UndoError as error:
        await turn.emit(Notice(str(error), plugin="undo"))


async def _undo(argument: str, turn: Turn) -> str:
    if turn.request.actor.role != "owner":
        return tr("Only the owner can undo a turn.")
    from raven_undo.restore import undo_last_turn

    report = await in_thread(undo_last_turn, turn.raven.home, turn.workspace, turn.request.session)
    return report.text()

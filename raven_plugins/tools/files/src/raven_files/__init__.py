"""The `files` plugin: tools to read, write, edit, list and search files."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field

from raven_files import editing, listing, reading, writing
from raven_files.disk import explained
from raven_files.jobs import Job
from raven_files.paging import Span
from raven_files.policy import Policy
from raven_kernel import Ask, Deny, ToolCall, ToolError, ToolResult, Turn, hookimpl, in_thread, tool

if TYPE_CHECKING:
    from raven_files.walking import Walk

__all__ = ["Job", "Settings", "Walk"]

READERS = ("read_file", "list_dir", "glob", "grep")
WRITERS = ("write_file", "edit_file")


def __getattr__(name: str) -> object:
    """`Walk` needs libraries that are slow to import."""
    if name != "Walk":
        raise AttributeError(name)
    from raven_files.walking import Walk

    return Walk


class Settings(BaseModel):
    search_seconds: float = Field(20, gt=0, le=240)


@tool(load="always", read_only=True)
async def read_file(
    turn: Turn,
    path: str,
    offset: Annotated[int, Field(description="first line")] | None = None,
    limit: Annotated[int, Field(description="lines")] | None = None,
    column: int | None = None,
    encoding: str | None = None,
) -> ToolResult:
    """Read one file, to see what it says: text, image or PDF."""
    policy = Policy.of(turn)
    span = Span.of(offset, column, limit, _room(turn))
    with explained("read", path):
        if policy.is_tool_output(real := policy.admitted(path)):
            encoding = encoding or "utf-8"  # it is text, even with NULs or an image's first bytes
        return await reading.read(real, span, encoding)


@tool(load="always")
async def write_file(turn: Turn, path: str, content: str) -> str:
    """Create a file, or replace all of its content."""
    with explained("write", path):
        real = Policy.of(turn).admitted_to_write(path)
        return f"Wrote {path}: {await in_thread(writing.write, real, content)}."


@tool(load="always")
async def edit_file(
    turn: Turn,
    path: str,
    old_text: str,
    new_text: str,
    replace_all: bool | None = None,
    encoding: str | None = None,
) -> str:
    """Change part of a file. old_text must match exactly, and once unless replace_all."""
    with explained("edit", path):
        real = Policy.of(turn).admitted_to_write(path)
        done = await in_thread(editing.edit, real, old_text, new_text, bool(replace_all), encoding)
        return f"Edited {path}: {done}."


@tool(load="always", read_only=True)
async def list_dir(turn: Turn, path: str | None = None) -> str:
    """List the files in a folder, like ls."""
    policy = Policy.of(turn)
    with explained("list", path or "."):
        return await in_thread(listing.list_folder, policy.admitted(path), policy, _room(turn))


@tool(load="always", read_only=True)
async def glob(settings: Settings, turn: Turn, pattern: str, path: str | None = None) -> str:
    """Find files by name, with a pattern like *.py or src/**/*.ts."""
    from raven_files.searching import Search

    policy = Policy.of(turn)
    with explained("search", path or "."), Job(settings.search_seconds) as job:
        search = Search(policy.admitted(path), policy, job, _room(turn))
        return await in_thread(search.glob, pattern)


@tool(load="always", read_only=True)
async def grep(
    settings: Settings,
    turn: Turn,
    pattern: str,
    path: str | None = None,
    glob: str | None = None,
    ignore_case: bool | None = None,
    files_only: bool | None = None,
) -> str:
    """Search inside files for a word or regex, to find where it occurs."""
    from raven_files.searching import Search

    policy = Policy.of(turn)
    with explained("search", path or "."), Job(settings.search_seconds) as job:
        search = Search(policy.admitted(path), policy, job, _room(turn))
        return await in_thread(search.grep, pattern, glob, bool(ignore_case), bool(files_only))


@hookimpl
async def register_tools() -> list[object]:
    return [read_file, write_file, edit_file, list_dir, glob, grep]


@hookimpl
async def check_tool_call(call: ToolCall, turn: Turn) -> Deny | Ask | None:
    if call.name in READERS or call.name in WRITERS:
        return Policy.of(turn).judge(call.arguments.get("path"), writes=call.name in WRITERS)
    return None


@hookimpl(optionalhook=True)
async def preview_tool_call(call: ToolCall, turn: Turn) -> str | None:
    if call.name in WRITERS:
        from raven_files.preview import preview

        policy = Policy.of(turn)
        with suppress(OSError, ToolError):  # the approval then shows the arguments
            if policy.follow(real := policy.admitted_to_write(call.arguments["path"])):
                return await in_thread(preview, real, call.arguments)
    return None


def _room(turn: Turn) -> int:
    return turn.raven.settings.limits.tool_output_characters

"""Bounds a tool's output, and keeps the whole of it in a file that the model can page through."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from raven_kernel.messages import File, ToolResult
from raven_kernel.private import open_private
from raven_kernel.text import shorten, well_formed
from raven_kernel.threads import in_thread
from raven_kernel.turns import Turn

KEEP_SECONDS = 7 * 24 * 3600
MAX_IMAGES = 20


async def bound(result: ToolResult, turn: Turn) -> ToolResult:
    result = _with_files(result, turn) if result.files else result
    limit = turn.raven.settings.limits.tool_output_characters
    text = well_formed(result.text) or ("" if result.images else "(no output)")
    if len(text) > limit:
        try:
            where = f"The full result is in {await in_thread(_keep, text, turn.output_folder)}"
        except OSError as error:
            where = f"The rest could not be saved: {error.strerror}"
        text = f"{shorten(text, limit)}\n[{where}]"
    if (extra := len(result.images) - MAX_IMAGES) > 0:
        return replace(
            result,
            text=f"{text}\n[{extra} more images left out]",
            images=result.images[:MAX_IMAGES],
        )
    return result if text is result.text else replace(result, text=text)


def _with_files(result: ToolResult, turn: Turn) -> ToolResult:
    """The turn takes the files for its reply, and the model is told their paths."""
    files = tuple(File(turn.workspace / file.path) for file in result.files)
    if missing := next((file for file in files if not os.path.isfile(file.path)), None):
        return ToolResult(f"Error: the tool's result {missing.path} is not a file.", status="error")
    if any(well_formed(str(file.path)) != str(file.path) for file in files):
        return ToolResult("Error: a file's path is not UTF-8. Rename it.", status="error")
    turn.files.update(dict.fromkeys(files))
    lines = [result.text, *(f"[The user gets the file {file.path}]" for file in files)]
    return replace(result, text="\n".join(filter(None, lines)), files=files)


def _keep(text: str, folder: Path) -> Path:
    for old in folder.parent.glob("*/*.txt"):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > KEEP_SECONDS:
                old.unlink()
                old.parent.rmdir()
    # Named by content, so that the same output gives the same result and shows as a repeat.
    content = text.encode()
    path = folder / f"{sha256(content).hexdigest()[:12]}.txt"
    with open_private(path, "wb") as file:
        file.write(content)
    return path

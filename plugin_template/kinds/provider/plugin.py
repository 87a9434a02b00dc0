"""A provider whose model is a program. Retries, fallback and the window are the kernel's work."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field
from raven_kernel import (
    Emit,
    Json,
    Message,
    ModelError,
    ModelRequest,
    ModelResponse,
    Provider,
    TextDelta,
    ToolCall,
    Usage,
    hookimpl,
)

kernel_api = "1.0"

PARROT = [sys.executable, "-I", str(Path(__file__).with_name("parrot.py"))]
MAX_EVENT_BYTES = 50_000_000


class Settings(BaseModel):
    """Read from [plugins.my-plugin] in Raven's config.toml."""

    program: list[str] = Field(PARROT, min_length=1)


class Program(Provider):
    name = "my-plugin"

    def __init__(self, settings: Settings) -> None:
        self._program = settings.program

    def render(self, request: ModelRequest) -> Json:
        return {
            "model": request.model.name,
            "system": request.system,
            "tools": [json.loads(tool.schema) for tool in request.tools],
            "messages": [_render(message) for message in request.messages],
        }

    async def complete(self, request: ModelRequest, emit: Emit) -> ModelResponse:
        if any(message.images for message in request.messages):
            raise ModelError("image", "This model reads only text.")
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *self._program, stdin=pipe, stdout=pipe, limit=MAX_EVENT_BYTES
            )
        except OSError as error:
            raise ModelError("not_found", f"{self._program[0]}: {error.strerror}") from None
        try:
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(self.render(request)).encode())
            process.stdin.close()
            return await _read(process.stdout, request.model.timeout_seconds, emit)
        except TimeoutError:
            raise ModelError("timeout", "The program fell silent.") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _render(message: Message) -> Json:
    return {
        "role": message.role,
        "content": message.content,
        "calls": [[call.id, call.name, call.arguments] for call in message.calls],
        "result_of": message.call_id,
    }


async def _read(events: asyncio.StreamReader, patience: float, emit: Emit) -> ModelResponse:
    pieces, calls = [], []
    while line := await asyncio.wait_for(events.readline(), patience):
        match json.loads(line):
            case {"text": text}:
                pieces.append(text)
                await emit(TextDelta(text))
            case {"call": [call_id, name, arguments]}:
                calls.append(ToolCall(call_id, name, arguments))
            case {"error": kind, "why": why}:
                raise ModelError(kind, why)
            case {"finish": finish, "tokens": [read, written]}:
                message = Message("assistant", "".join(pieces), calls=tuple(calls))
                return ModelResponse(message, Usage(read, written), finish)
    raise ModelError("incomplete", "The program ended before its answer did.")


@hookimpl
def register_providers(settings: Settings) -> list[Provider]:
    return [Program(settings)]

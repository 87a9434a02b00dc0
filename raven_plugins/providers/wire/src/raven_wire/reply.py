"""Reads a stream to its end, whatever its format."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol

from raven_kernel import Json, ModelError, ModelResponse, tr


class Reader(Protocol):
    finish: str | None

    async def take(self, event: Json, /) -> None: ...

    async def finished(self, finish: str) -> ModelResponse: ...


async def read_reply(events: AsyncGenerator[Json], reader: Reader) -> ModelResponse:
    try:
        try:
            async with aclosing(events):
                async for event in events:
                    await reader.take(event)
        except ModelError:
            # After the finish reason only the usage is missing, which is not worth a second bill.
            if reader.finish is None:
                raise
        if reader.finish is None:
            raise ModelError("incomplete", tr("the stream ended with no finish reason"))
        return await reader.finished(reader.finish)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            "server", tr("its answer is not in the right format: {why!r}", why=error)
        ) from error

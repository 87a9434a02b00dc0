"""A hook's time limit. It sets no timer for work that never waits, as most hooks do not."""

import asyncio
from collections.abc import Coroutine, Generator
from types import coroutine
from typing import Any, TypeVar

from raven_kernel.errors import RavenError
from raven_kernel.language import tr

T = TypeVar("T")


class Overrun(RavenError):
    """The limit has passed, even if the work then swallowed its cancellation."""


async def within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    result: T
    try:
        awaited = work.send(None)
    except StopIteration as done:
        result = done.value
        return result
    try:
        async with asyncio.timeout(seconds) as limit:
            result = await _go_on(work, awaited)
    except TimeoutError:
        if not limit.expired():
            raise
    if limit.expired():
        text = tr(
            "it took more than {seconds:g} s (the setting limits.hook_seconds)", seconds=seconds
        )
        raise Overrun(text)
    return result


@coroutine
def _go_on(work: Coroutine[Any, Any, T], awaited: object) -> Generator[object, None, T]:
    """What `await work` does, for work that has already taken its first step."""
    try:
        while True:
            try:
                yield awaited
            except BaseException as error:
                awaited = work.throw(error)
            else:
                awaited = work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result

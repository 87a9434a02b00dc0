"""Runs synchronous code where it can stall neither other turns nor the process's exit."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from raven_kernel.errors import RavenError
from raven_kernel.language import tr

P = ParamSpec("P")
T = TypeVar("T")
Job = Callable[[], None]

IDLE_SECONDS = 1
_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but on a daemon thread, which a time limit can abandon."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def settle(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    def work() -> None:
        value, error = None, None
        try:
            value = function(*args, **kwargs)
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(settle, value, error)

    _start(partial(contextvars.copy_context().run, work))
    result: T
    result, error = await outcome
    if error:
        raise error
    return result


def _start(job: Job) -> None:
    """On an idle thread or a new one, and never behind another job, which may be stuck."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # it has just been taken, and its job is on the way
                return _idle.remove(inbox)
        else:
            job()
            del job
            _idle.append(inbox)


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a plugin's function, sync or async. It cannot end the process or fake a cancellation."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await in_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:
        raise RavenError(tr("it called exit({code!r})", code=error.code)) from error
    except asyncio.CancelledError as error:
        if being_cancelled():
            raise
        raise RavenError(tr("something that it waited for was cancelled")) from error


def being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0

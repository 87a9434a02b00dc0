"""Converts files in a process of its own, where one may hang or crash and harm no other."""

import asyncio
import json
import os
import resource
import signal
import sys
from contextlib import suppress

from raven_kernel import LANGUAGE, RavenError, shorten, tr
from raven_knowledge.chunking import Part
from raven_knowledge.formats import convert

MAX_MEMORY_BYTES = 3 << 30
# Above the depth to which HTML is parsed.
MAX_RECURSION = 5000


class Worker:
    """It starts at first need, and again after it has died."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._process: asyncio.subprocess.Process | None = None

    async def convert(self, content: bytes, suffix: str) -> list[Part]:
        self._process = process = self._process or await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,  # or Ctrl-C would pass for a file's fault
        )
        assert process.stdin and process.stdout
        order = json.dumps([len(content), suffix, self._seconds, LANGUAGE.get()])
        process.stdin.write(f"{order}\n".encode() + content)
        try:
            size = int.from_bytes(await process.stdout.readexactly(8))
            answer = json.loads(await process.stdout.readexactly(size))
        except asyncio.IncompleteReadError:
            self._process = None
            if await process.wait() != -signal.SIGALRM:
                raise RavenError(tr("its converter crashed or ran out of memory")) from None
            why = tr(
                "converting it took over {seconds:g} s ([plugins.knowledge] convert_seconds)",
                seconds=self._seconds,
            )
            raise RavenError(why) from None
        if isinstance(answer, str):
            raise RavenError(answer)
        return [Part(*each) for each in answer]

    async def aclose(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()


def _serve() -> None:
    with suppress(ValueError, OSError):  # a Mac has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    sys.setrecursionlimit(MAX_RECURSION)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints is no answer
    while order := sys.stdin.buffer.readline():
        size, suffix, seconds, language = json.loads(order)
        LANGUAGE.set(language)
        content = sys.stdin.buffer.read(size)
        # The alarm ends native code too, and also when the parent is gone.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        answer = json.dumps(_attempt(content, suffix)).encode()
        signal.setitimer(signal.ITIMER_REAL, 0)
        answers.write(len(answer).to_bytes(8) + answer)
        answers.flush()


def _attempt(content: bytes, suffix: str) -> list[Part] | str:
    try:
        return convert(content, suffix)
    except RavenError as error:
        return shorten(str(error), 300)
    except Exception as error:  # converters raise all kinds for a damaged file
        return tr("it cannot be read ({why})", why=str(error)[:200] or type(error).__name__)


if __name__ == "__main__":
    _serve()

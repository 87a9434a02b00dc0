"""Starts and stops the child process that fetches and runs a model.

llama.cpp takes over its process's signals, writes to its stderr and aborts on some bad files, and a
download cannot be stopped from another thread. In a child, none of that reaches Raven.
"""

import asyncio
import json
import secrets
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import IO, Self

from raven_kernel import LANGUAGE, ConfigError, Emit, ModelError, Notice, RavenError, shorten, tr


@dataclass(frozen=True)
class Job:
    name: str
    folder: str
    window: int
    threads: int | None
    language: str = field(default_factory=LANGUAGE.get)
    key: str = field(default_factory=secrets.token_urlsafe, repr=False)


class Engine:
    def __init__(self, process: Process, key: str) -> None:
        self._process = process
        # llama.cpp may hang up on a kept connection just as the next request is sent.
        self.headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        self.url = ""

    @classmethod
    async def start(cls, job: Job, emit: Emit) -> Self:
        with tempfile.TemporaryFile() as log:
            # -P keeps a workspace's files from being imported. In a session of its own, the child
            # outlives the Ctrl-C that stops one turn of a chat.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "raven_local.worker"),
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                start_new_session=True,
            )
            engine = cls(process, job.key)
            try:
                engine.url = await engine._address(job, emit, log)
            except BaseException:
                await engine.stop()
                raise
        return engine

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate(b"")

    async def _address(self, job: Job, emit: Emit, log: IO[bytes]) -> str:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
        async for line in self._process.stdout:
            match json.loads(line):
                case ["notice", text]:
                    await emit(Notice(text, "info", plugin="local"))
                case ["ready", url]:
                    return str(url)
                case ["refused", text]:
                    raise ConfigError(text)
                case ["offline", text]:
                    raise ModelError("network", text)
                case ["failed", text]:
                    raise RavenError(text)
        status = await self._process.wait()
        log.seek(0)
        detail = shorten(" ".join(log.read().decode(errors="replace").split()), 500)
        if status < 0:
            detail = f"{signal.strsignal(-status)}. {detail}".strip()
        said = tr(
            "llama.cpp could not load local/{name} ({detail}). "
            "If the file is damaged, delete it and fetch it again. "
            "If memory is short, lower context_window.",
            name=job.name,
            detail=detail,
        )
        raise RavenError(said)

"""Collects a command's output in bounded memory: its start and its end."""

import asyncio

HEAD_BYTES = 4_000_000
TAIL_BYTES = 1_000_000


class Capture(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._total += len(data)
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-TAIL_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def text(self) -> str:
        """Bytes that are not UTF-8 are shown as escapes, such as \\xff."""
        kept = self._head + self._tail
        if dropped := self._total - len(kept):
            gap = b"\n[... %d bytes dropped here ...]\n" % dropped
            ending = b"\n[The command printed %d bytes; %d were dropped.]" % (self._total, dropped)
            kept = self._head + gap + self._tail + ending
        return kept.decode(errors="backslashreplace")

"""Collects a command's output in bounded memory: its start and its end."""

import codecs

HEAD_BYTES = 4_000_000
TAIL_BYTES = 1_000_000


class Capture:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-TAIL_BYTES]

    def take(self, *, final: bool) -> str:
        """What has come since the last time. Bytes that are not UTF-8 are escapes, like \\xff."""
        kept = self._head + self._tail
        if dropped := self._total - len(kept):
            gap = b"\n[... %d bytes dropped here ...]\n" % dropped
            ending = b"\n[The command printed %d bytes; %d were dropped.]" % (self._total, dropped)
            kept = self._head + gap + self._tail + ending
        self._head, self._tail, self._total = bytearray(), bytearray(), 0
        return self._decoder.decode(kept, final)

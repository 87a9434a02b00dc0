"""A link to a shell in a box. The SDK has no types, and its errors are plain RuntimeErrors."""

from typing import Any


def failure(cause: object) -> str:
    return f"boxlite could not run the command: {cause}"


class BoxShell:
    def __init__(self, box: Any) -> None:
        self._box = box
        self._execution: Any = None
        self._cause: object = "the box ended early."

    async def send(self, data: bytes) -> None:
        try:
            if self._execution is None:  # The first use boots the box.
                self._execution = await self._box.exec("sh")
                self._input, self._output = self._execution.stdin(), self._execution.stdout()
            await self._input.send_input(data)
        except RuntimeError as error:
            self._cause = error
            raise EOFError from error

    async def receive(self) -> bytes:
        async for text in self._output:
            if text:
                return str(text).encode()
        return b""

    async def close(self) -> str:
        try:
            await self._box.stop()
        except RuntimeError as error:
            return f"\n[boxlite could not stop the box: {error}]"
        return ""

    async def explain(self) -> str:
        return failure(self._cause)

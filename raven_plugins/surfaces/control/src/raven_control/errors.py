"""What can go wrong with a call."""

from enum import IntEnum

from raven_kernel import RavenError


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    REFUSED = -32000
    BUSY = -32001


class RpcError(RavenError):
    """The gateway's answer was an error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Disconnected(RavenError):
    """There was no answer. This does not show that the gateway has stopped."""

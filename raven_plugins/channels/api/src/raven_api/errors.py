"""Errors in OpenAI's shape. They carry a failure's kind, and never a vendor's text."""

from aiohttp import web

from raven_gateway import failure_of
from raven_kernel import Json, Reply, tr

# A provider's 401 or 404 is not passed on: a client would blame its own token or address.
STATUS_OF_KIND = {
    **dict.fromkeys(("bad_request", "image", "overflow", "refusal"), 400),
    **dict.fromkeys(("cap", "rate_limit"), 429),
    **dict.fromkeys(("auth", "billing", "incomplete", "network", "not_found", "server"), 502),
    **dict.fromkeys(("length", "no_answer"), 502),
    "timeout": 504,
}


class ApiError(Exception):
    """Clients are told not to try again by themselves, unless `retry` says that nothing has run."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, retry: bool = False
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry = status, code, param, retry
        self.details: Json = {}

    @classmethod
    def of(cls, reply: Reply, stopping: bool) -> "ApiError":
        if reply.status == "cancelled":
            return cls(503 if stopping else 409, "cancelled", tr("The turn was stopped."))
        kind = reply.error_kind or "internal"
        return cls(STATUS_OF_KIND.get(kind, 500), kind, failure_of(reply))

    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error | self.details}

    def response(self) -> web.Response:
        headers = {"x-should-retry": str(self.retry).lower()}
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return web.json_response(self.body(), status=self.status, headers=headers)


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_request", f"{param}: {message}" if param else message, param)


def unsupported(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported", f"{param}: {message}", param)

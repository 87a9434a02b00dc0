"""JSON-RPC 2.0: from a frame's text to the text of its answer."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import from_json

from raven_control.errors import Code, RpcError
from raven_kernel import Json, RavenError, tr

MAX_BATCH = 100
Call = Callable[[str, Json | list[Any]], Awaitable[Any]]


async def respond(frame: str, call: Call) -> str | None:
    """`None` if the frame held only notifications."""
    try:
        message = parse(frame)
    except RpcError as error:
        return _failure(None, error.code, error)
    if not isinstance(message, list):
        return await _answer(message, call)
    if not 0 < len(message) <= MAX_BATCH:
        text = tr("A batch holds 1 to {most} requests.", most=MAX_BATCH)
        return _failure(None, Code.INVALID_REQUEST, text)
    answers = list(filter(None, await asyncio.gather(*(_answer(each, call) for each in message))))
    return f"[{','.join(answers)}]" if answers else None


def parse(frame: str) -> Any:
    try:
        return from_json(frame, allow_inf_nan=False)
    except ValueError as error:
        raise RpcError(Code.PARSE_ERROR, tr("That is not JSON: {why}.", why=error)) from None


def encode(**members: Any) -> str:
    return json.dumps({"jsonrpc": "2.0", **members}, separators=(",", ":"), allow_nan=False)


async def _answer(request: Any, call: Call) -> str | None:
    id = request.get("id") if isinstance(request, dict) else None
    usable = id is None or type(id) in (str, int) or (type(id) is float and id - id == 0)
    if not (usable and _is_request(request)):
        text = tr('A request has "jsonrpc": "2.0", a "method", and perhaps "params" and an "id".')
        return _failure(id if usable else None, Code.INVALID_REQUEST, text)
    try:
        answer = encode(id=id, result=await call(request["method"], request.get("params", {})))
    except RavenError as error:
        answer = _failure(id, error.code if isinstance(error, RpcError) else Code.REFUSED, error)
    except ValueError:
        answer = _failure(id, Code.INTERNAL_ERROR, tr("The result cannot be written as JSON."))
    return answer if "id" in request else None


def _is_request(request: Any) -> bool:
    return (
        isinstance(request, dict)
        and request.get("jsonrpc") == "2.0"
        and isinstance(request.get("method"), str)
        and isinstance(request.get("params", {}), dict | list)
    )


def _failure(id: object, code: int, why: object) -> str:
    return encode(id=id, error={"code": code, "message": str(why)})

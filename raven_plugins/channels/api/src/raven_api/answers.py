"""A reply as a chat completion, whole or in chunks."""

from secrets import token_hex

from raven_api.errors import ApiError
from raven_kernel import Json, Reply, Usage, tr

MODEL = "raven"
FINISHES = {None: "stop", "length": "length", "refusal": "content_filter"}


class Completion:
    def __init__(self, created: int) -> None:
        self._head = {"id": f"chatcmpl-{token_hex(12)}", "created": created, "model": MODEL}

    def whole(self, reply: Reply) -> Json:
        message = {"role": "assistant", "content": content_of(reply), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None}
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [choice | {"finish_reason": FINISHES[reply.error_kind]}],
            "usage": _usage(reply.usage),
            "raven": facts_of(reply),
        }

    def chunk(self, delta: Json, finish: str | None = None) -> Json:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": finish}])

    def last_chunk(self, reply: Reply) -> Json:
        return self.chunk({}, FINISHES[reply.error_kind]) | {"raven": facts_of(reply)}

    def usage_chunk(self, reply: Reply) -> Json:
        return self._chunk([]) | {"usage": _usage(reply.usage)}

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}


def answered(reply: Reply, stopping: bool) -> Reply:
    """Raises `ApiError`, unless the reply has an answer, if only one that was cut off."""
    cut_off = reply.status == "failed" and reply.text and reply.error_kind in FINISHES
    if reply.status in ("answered", "needs_approval") or cut_off:
        return reply
    error = ApiError.of(reply, stopping)
    error.details["raven"] = facts_of(reply)
    raise error


def content_of(reply: Reply) -> str:
    """Files are named in the text too, since a chat program shows nothing else."""
    files = "\n".join(tr("File: {path}", path=file.path) for file in reply.files)
    return "\n\n".join(filter(None, [reply.text, files]))


def facts_of(reply: Reply) -> Json:
    return {
        "status": reply.status,
        "session": reply.session,
        "trace": reply.trace,
        "tool_calls": [{"name": call.name, "status": call.status} for call in reply.tool_calls],
        "files": [str(file.path) for file in reply.files],
    }


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }

"""One attempt through litellm, whose requests and chunks are in the chat-completions format."""

import os
from collections.abc import AsyncGenerator
from typing import Any
from urllib.request import getproxies_environment

from raven_kernel import Emit, Json, ModelRequest, ModelResponse
from raven_litellm.access import access
from raven_litellm.failures import as_model_error
from raven_litellm.library import FAILED_FINISH, litellm, really_finished
from raven_litellm.request import arguments_of
from raven_wire import LOOPBACK, caching_if_taken, despite_stale_reasoning, hiding, read_chat_reply

SIGNATURE_MARK = "__thought__"


async def complete(request: ModelRequest, emit: Emit) -> ModelResponse:
    model = request.model
    url, key = access(model)
    _keep_loopback_off_proxies()
    options: Json = {
        "api_base": url,
        "api_key": key,
        "timeout": model.timeout_seconds,
        "max_retries": 0,
        "num_retries": 0,
        "drop_params": True,
    }

    @caching_if_taken
    async def attempt(request: ModelRequest) -> ModelResponse:
        arguments = arguments_of(request) | options
        for message in arguments["messages"]:
            for block in message.get("thinking_blocks", ()):
                block.pop("index", None)  # it only tells the fragments of a stream apart
        return await read_chat_reply(_chunks(arguments), model, emit)

    # There is no telling which of these litellm will use.
    secrets = (os.environ[name] for name in os.environ if name.endswith(("_KEY", "_TOKEN")))
    with hiding([key or "", *map(str.strip, secrets)]):
        return await despite_stale_reasoning(request, attempt)


def _keep_loopback_off_proxies() -> None:
    """litellm's many clients share no setting but the environment."""
    proxies = getproxies_environment()
    spared = [each.strip() for each in proxies.pop("no", "").split(",") if each.strip()]
    if proxies and "*" not in spared:
        hosts = dict.fromkeys([*spared, *(host.strip("[]") for host in LOOPBACK)])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


async def _chunks(arguments: Json) -> AsyncGenerator[Json]:
    try:
        stream: Any = await litellm.acompletion(**arguments)
        try:
            async for chunk in stream:
                yield _as_sent(chunk.model_dump(exclude_none=True, warnings=False), stream)
        finally:
            await stream.aclose()
    except Exception as error:
        raise as_model_error(error, arguments) from None


def _as_sent(chunk: Json, stream: Any) -> Json:
    """The chunk without what litellm made up."""
    for choice in chunk.get("choices", ()):
        if choice.get("finish_reason") == FAILED_FINISH:
            choice["finish_reason"] = "error"
        elif not really_finished(stream):
            choice.pop("finish_reason", None)
        # It adds Gemini's signature to the id, which other providers would get to see.
        for call in choice.get("delta", {}).get("tool_calls", ()):
            call["id"], _, signature = call.get("id", "").partition(SIGNATURE_MARK)
            if signature:
                call.setdefault("provider_specific_fields", {})["thought_signature"] = signature
    return chunk

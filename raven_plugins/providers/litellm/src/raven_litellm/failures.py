"""Sorts litellm's exceptions into the kernel's error kinds."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from raven_kernel import ConfigError, Json, ModelError, RavenError, tr
from raven_litellm.library import NO_KEY, litellm
from raven_litellm.routes import key_variable
from raven_wire import classify

WRAPPING = r"^(?:(?:litellm\.)?\w+(?:Error|Exception|Timeout)(?::| -) )+"
NO_KEY_FOUND = r"missing .{0,30}api.key|api.key.{0,40}(must be set|is not set|is required)"


def as_model_error(error: Exception, arguments: Json) -> RavenError:
    causes = list(_causes(error))
    if missing := next((each for each in causes if isinstance(each, ImportError)), None):
        return ConfigError(
            tr(
                "litellm needs another package for {model}: {why}",
                model=arguments["model"],
                why=missing,
            )
        )
    failure = _classified(getattr(error, "original_exception", None) or error, causes)
    if failure.kind != "auth" or arguments["api_key"] not in (None, NO_KEY):
        return failure
    if arguments["api_key"] == NO_KEY:
        return ModelError("auth", tr("no key variable goes to base_url; {why}", why=failure))
    variable = key_variable(arguments["model"].partition("/")[0])
    if variable and not os.environ.get(variable, "").strip():
        return ModelError("auth", tr("there is no key: {variable} is not set", variable=variable))
    return failure


def _classified(error: Exception, causes: list[BaseException]) -> ModelError:
    text = re.sub(WRAPPING, "", str(getattr(error, "message", error)))
    # The vendor's own answer says more than what litellm made of it.
    responses = (each for each in reversed(causes) if _is_a(each, "HTTPStatusError"))
    if response := getattr(next(responses, None), "response", None):
        return classify(response.status_code, _body(response, text), response.headers)
    if re.search(NO_KEY_FOUND, text, re.IGNORECASE):
        return ModelError("auth", text)
    if isinstance(error, litellm.exceptions.Timeout):
        return ModelError("timeout", text)
    if "before a finish_reason" in text or "finish_reason: error" in text:
        return ModelError("incomplete", tr("the stream ended before the answer did"))
    if any(_is_a(cause, "TransportError") for cause in causes):
        return ModelError("network", text)
    headers = getattr(error, "litellm_response_headers", None)
    return classify(getattr(error, "status_code", None), text, headers)


def _is_a(error: BaseException, name: str) -> bool:
    """By name, since litellm's clients are built on both httpx and httpx2."""
    return any(kind.__name__ == name for kind in type(error).__mro__)


def _body(response: Any, summary: str) -> Any:
    try:
        return response.json()
    except json.JSONDecodeError:
        return response.text or summary
    except (RuntimeError, ValueError):  # the body was never read, or is not text
        return summary


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__

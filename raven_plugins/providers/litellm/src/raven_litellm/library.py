"""litellm, set up to print nothing, download nothing and read no .env file."""

import logging
import os
from typing import Any

os.environ.update(
    LITELLM_MODE="PRODUCTION",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
)
# Its handlers write to stdout, which is for the answer. Its failures reach us as exceptions.
for logger in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
    logging.getLogger(logger).disabled = True

import litellm  # noqa: E402
from litellm.litellm_core_utils import core_helpers  # noqa: E402
from litellm.llms.openai.chat.gpt_transformation import OpenAIChatCompletionStreamingHandler  # noqa: E402
from litellm.llms.openai_like.json_loader import JSONProviderRegistry  # noqa: E402
from litellm.types.utils import LlmProviders  # noqa: E402

__all__ = ["FAILED_FINISH", "NO_KEY", "VENDORS", "known_window", "litellm", "really_finished"]

NO_KEY = "no-key"
VENDORS = {*(vendor.value for vendor in LlmProviders), *JSONProviderRegistry.list_providers()}
# The one finish reason that litellm's types allow and that it uses for nothing else.
FAILED_FINISH = "finish_reason_unspecified"
FAILURES = (
    FAILED_FINISH,
    "error",
    "ERROR",
    "network_error",
    "insufficient_system_resource",
    "MALFORMED_RESPONSE",
)

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
# Without this, a vendor whose own key is missing would be sent OPENAI_API_KEY.
litellm.openai_key = NO_KEY
# It reports each of these as "stop", which would pass half an answer off as the whole.
core_helpers._FINISH_REASON_MAP.update(dict.fromkeys(FAILURES, FAILED_FINISH))  # type: ignore[attr-defined]


def really_finished(stream: Any) -> bool:
    """litellm closes a stream that merely ended, or said `[DONE]`, with a "stop" of its own."""
    if stream.received_any_finish_reason or stream.received_finish_reasons:
        return True
    if isinstance(stream.completion_stream, OpenAIChatCompletionStreamingHandler):
        return False
    return bool(stream.received_finish_reason or stream.intermittent_finish_reason)


def known_window(route: str) -> int | None:
    """From the bundled map alone: `get_model_info` goes to the network for some vendors."""
    for name in (route, route.partition("/")[2], route.rpartition("/")[2]):
        if size := litellm.model_cost.get(name, {}).get("max_input_tokens"):
            return int(size)
    return None

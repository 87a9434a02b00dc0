"""Turns `reasoning_effort` into the fields that a model's generation takes."""

from raven_anthropic.families import family_of
from raven_kernel import Json, Model, ModelRequest
from raven_wire import Thought, nearest_effort, parts_of

BUDGETS = {
    "minimal": 1024,
    "low": 4000,
    "medium": 8000,
    "high": 16_000,
    "xhigh": 32_000,
    "max": 48_000,
}
BINDING_BETA = "thinking-binding-controls-2026-08-01"


def max_tokens(model: Model) -> int:
    """The API demands a limit, and thinking counts against it."""
    usual = 64_000 if model.reasoning_effort in ("xhigh", "max") else 32_000
    share = model.context_window // 4 if model.context_window else usual
    return model.max_output_tokens or min(usual, share)


def thinking_fields(request: ModelRequest) -> Json:
    model = request.model
    family, effort = family_of(model.name), model.reasoning_effort
    if effort == "none" and not family.always_thinks:
        return {"thinking": {"type": "disabled"}}
    if not family.efforts:
        return _within_budget(request, effort) if effort else {}
    if not (effort or family.binds):
        return {}
    thinking: Json = {"type": "adaptive", "display": "summarized"}
    if _drops_stale_blocks(model):
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    config = {"effort": nearest_effort(effort, family.efforts)} if effort else None
    return {"thinking": thinking, "output_config": config}


def betas(model: Model) -> dict[str, str]:
    return {"anthropic-beta": BINDING_BETA} if _drops_stale_blocks(model) else {}


def _drops_stale_blocks(model: Model) -> bool:
    """A cut history or new instructions spoil earlier thinking, which by default is an error."""
    family = family_of(model.name)
    return family.binds and (family.always_thinks or model.reasoning_effort != "none")


def _within_budget(request: ModelRequest, effort: str) -> Json:
    budget = min(BUDGETS[effort], max_tokens(request.model) * 3 // 4)
    if budget < BUDGETS["minimal"] or _began_without_thinking(request):
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _began_without_thinking(request: ModelRequest) -> bool:
    """These models cannot start to think amid a run of tool calls, such as another model's."""
    amid_calls = False
    for message in reversed(request.messages):
        if message.role == "assistant":
            if not message.calls:
                break
            if any(isinstance(part, Thought) for part in parts_of(message, request.model)):
                return False
            amid_calls = True
    return amid_calls

"""Every hook of the kernel.

docs/hooks.md is made from the docstrings, and from the comment that opens each family.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from raven_kernel.app import Raven
    from raven_kernel.decisions import Ask, Decision, Deny
    from raven_kernel.delivery import Channel, Outlet
    from raven_kernel.events import Event
    from raven_kernel.findings import Finding
    from raven_kernel.messages import Message, ToolCall, ToolResult
    from raven_kernel.providers import ModelRequest, ModelResponse, Provider
    from raven_kernel.services import Service
    from raven_kernel.settings import Model
    from raven_kernel.slash import SlashCommand
    from raven_kernel.tools import FunctionTool, Tool
    from raven_kernel.turns import Reply, Turn, TurnRequest

hookspec = pluggy.HookspecMarker("raven")
hookimpl = pluggy.HookimplMarker("raven")


# Registration: Called once, at start. A hook that yields its result is resumed at shutdown. If one
# raises or overruns, its plugin is failed and none of its parts take effect.


@hookspec
def register_services(raven: Raven, settings: Any) -> Mapping[Service[Any], object] | None:
    """Give an object for each key that the plugin `provides`."""


@hookspec
def register_providers(raven: Raven, settings: Any) -> Iterable[Provider] | None:
    """Offer ways to reach models."""


@hookspec
def register_tools(raven: Raven, settings: Any) -> Iterable[Tool | FunctionTool] | None:
    """Offer tools to the model. Without this hook, the module's own `@tool`s are offered."""


@hookspec
def register_channels(raven: Raven, settings: Any) -> Mapping[str, Channel | Outlet] | None:
    """Offer channels by name. A reply goes to the channel of its request's actor.

    An `Outlet` has `send(chat, reply)`, and `show(chat, event)` if it streams. A `Channel` also has
    `receive()`, which yields `Incoming` messages.
    """


@hookspec
def register_slash_commands(raven: Raven, settings: Any) -> Iterable[SlashCommand] | None:
    """Offer `/commands` that users type in place of a message."""


# Takeover: The first result wins, and the kernel does the work if there is none. A hook that raises
# fails that turn or call.


@hookspec
def dispatch_turn(request: TurnRequest, raven: Raven, settings: Any) -> Reply | None:
    """Queue and run a request, in place of the spine."""


@hookspec
def run_turn(turn: Turn, settings: Any) -> Reply | None:
    """Run a turn, in place of the loop."""


@hookspec
def call_model(request: ModelRequest, turn: Turn, settings: Any) -> ModelResponse | None:
    """Answer a model request, in place of the window fit, the providers, retries and fallback."""


@hookspec
def run_tool(call: ToolCall, tool: Tool, turn: Turn, settings: Any) -> ToolResult | None:
    """Give the result of a call that has passed the gates, in place of the tool."""


# Prompt: Collected once a turn. A hook that raises or overruns is skipped and reported.


@hookspec
def add_instructions(turn: Turn, settings: Any) -> str | None:
    """Add to the system text. Keep it the same from turn to turn, or the vendor's cache misses."""


@hookspec
def add_context(text: str, turn: Turn, settings: Any) -> str | None:
    """Add what changes, such as the time. It rides with the message, and is stored with it."""


# Requests: Called on the way to every model, for side calls too. A hook that raises or overruns is
# skipped and reported.


@hookspec
def choose_model(purpose: str, turn: Turn, settings: Any) -> list[Model] | None:
    """Name the model, and after it all its fallbacks. The first plugin to name any decides.

    It is asked once a turn for the purpose "main", before the message joins the history, and for
    each side job that has no model of its own, such as "judge".
    """


@hookspec
def fit_history(request: ModelRequest, room: int, turn: Turn, settings: Any) -> ModelRequest | None:
    """Bring the messages within `room` tokens. The kernel cuts only what is still too much.

    This may ask a model, so it has no time limit. It is called again for a retry or a fallback.
    """


@hookspec
def prepare_request(request: ModelRequest, turn: Turn, settings: Any) -> ModelRequest | None:
    """Make the last change to a fitted request, such as its `caching`. It must not grow."""


# Phases: Each hook sees what the one before it changed. One that raises is skipped and reported,
# and one that overruns is skipped for the rest of the turn. A string means `Decision(text=...)`. In
# a `Decision`, `answer` ends the turn with that reply, and `rollback` takes the step out of the
# history and asks again, though it cannot undo what tools did; both end the chain of hooks. A
# `note` is said to the model before its next step.


@hookspec
def before_user_inbound(text: str, turn: Turn, settings: Any) -> Decision | str | None:
    """A user's message has arrived; no other origin's is seen. Decides `text`, `answer`, `note`."""


@hookspec
def before_iteration(tools: Sequence[Tool], turn: Turn, settings: Any) -> Decision | None:
    """The model is about to be asked. Decides `tools`, `answer` or `note`.

    Changing the tools changes the start of the request, so the vendor's cache misses.
    """


@hookspec
def before_execute_tools(calls: Sequence[ToolCall], turn: Turn, settings: Any) -> Decision | None:
    """The model's calls are about to run. Decides `rollback`, `answer` or `note`."""


@hookspec
def after_iteration(
    message: Message, results: Sequence[Message], turn: Turn, settings: Any
) -> Decision | None:
    """The model has spoken and its calls have run. Decides `rollback`, `answer` or `note`."""


@hookspec
def terminal_answerless(reason: str, turn: Turn, settings: Any) -> Decision | str | None:
    """The model said nothing three times, or met a limit. Text, or an `answer`, saves the turn."""


@hookspec
def after_send(text: str, turn: Turn, settings: Any) -> Decision | str | None:
    """The reply is about to leave. Decides `text` or `answer`; the history is not changed.

    Set `holds_stream = True` in the module if the hook must see the text before anybody does. No
    text is streamed then, and if the hook fails the reply is withheld. `message_added` events still
    hold the model's words.
    """


@hookspec
def before_model_call(request: ModelRequest, turn: Turn, settings: Any) -> ModelRequest | None:
    """Change what the loop sends, for this call only. The result is then fitted to the window."""


@hookspec
def after_tool_call(
    call: ToolCall, result: ToolResult, turn: Turn, settings: Any
) -> ToolResult | None:
    """Change a result before it is bounded, stored and shown to the model."""


# Gates: The strictest verdict wins, and a gate that raises or overruns denies.


@hookspec
def check_tool_call(
    call: ToolCall, tool: Tool, turn: Turn, settings: Any
) -> Deny | Ask | list[Ask] | None:
    """Judge a call whose arguments are valid.

    `Ask(reason, scope)` names the right that is asked for, so that a lasting approval covers only
    that. The default scope is the plugin's name.
    """


@hookspec
def check_model_call(request: ModelRequest, turn: Turn, settings: Any) -> Deny | None:
    """Judge a fitted request before each attempt, retries and fallbacks included.

    A denial ends the call, with its reason and the error kind `cap`.
    """


# Checks: Collected by `raven doctor`.


@hookspec
def diagnose(raven: Raven, probe: bool, settings: Any) -> list[Finding] | None:
    """Say what is well and what is not. Only with `probe` may it reach out, or cost money."""


# Events: The turn waits for these hooks, and ignores their results.


@hookspec
def on_event(event: Event, turn: Turn | None, raven: Raven, settings: Any) -> None:
    """Watch what happens. `turn` is `None` outside a turn.

    Set `watches = [ToolFinished, ...]` in the module to be called for those events alone, which
    spares each step and each streamed word.
    """

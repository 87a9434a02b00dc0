"""Turns one turn's events into spans. `spans.py` describes them."""

import os
import time
from collections import defaultdict
from dataclasses import replace
from typing import IO

from raven_kernel import (
    ApprovalSettled,
    Ask,
    Decision,
    Deny,
    Event,
    HookResult,
    Json,
    Message,
    MessageAdded,
    ModelAnswered,
    ModelCalled,
    ModelFailed,
    ModelRequest,
    ModelStarted,
    ReasoningDelta,
    Remark,
    Reply,
    RequestJoined,
    TextDelta,
    Tool,
    ToolCall,
    ToolFinished,
    ToolResult,
    ToolReturned,
    ToolStarted,
    Turn,
    TurnEnded,
    TurnRequest,
    TurnStarted,
    english,
    explain,
)
from raven_prices import caches_for_an_hour, has_own_address
from raven_tracing.segment import Segment

SLOW_HOOK_SECONDS = 0.005


class Recorder:
    def __init__(self, turn: Turn, segment: Segment, file: IO[bytes]) -> None:
        self._file = file
        self._turn, self._segment, self._began = turn, segment, time.perf_counter()
        self.spans: list[Json] = []
        self._has_history = False
        self._first_word: float | None = None
        self._failures: dict[str, list[Json]] = {}
        self._answered: dict[int, ModelRequest] = {}
        self._running: dict[str, Json] = {}
        self._started = 0
        self._stored: dict[object, str] = {}
        self._earlier, segment.prompts = segment.prompts, self._stored
        self._hook_seconds: defaultdict[str, float] = defaultdict(float)

    def see(self, event: Event) -> None:
        match event:
            case TextDelta() | ReasoningDelta():
                self._first_word = self._first_word or self._now()
            case ModelStarted():
                self._first_word = None
            case MessageAdded(message):
                self._history(before=message)
            case ModelCalled():
                self._model(event)
            case ModelAnswered(request, response):
                self._answered[id(response)] = request
            case Remark(plugin, text):
                self._add("remark", at=self._now(), plugin=plugin, text=english(text))
            case ModelFailed():
                failure: Json = vars(event) | {"at": self._now()}
                self._failures.setdefault(failure.pop("purpose"), []).append(failure)
            case ToolStarted(call):
                self._running[call.id] = {"at": self._now(), "n": self._started}
                self._started += 1
            case ApprovalSettled(call_id, asks, approval, seconds) if call_id in self._running:
                answer = vars(approval) if approval else {}
                self._running[call_id]["approval"] = {"asks": asks, "ms": _ms(seconds), **answer}
            case ToolReturned(call, tool, result) if call.id in self._running:
                self._running[call.id] |= {"tool": tool and self._tool(tool), "returned": result}
            case ToolFinished(call, result) if call.id in self._running:
                self._call(call, result, self._running.pop(call.id))
            case RequestJoined(request):
                self._history()
                joined = {"step": self._turn.iteration, "request": self._request(request)}
                self._write("joined", at=self._now(), **joined)
            case TurnStarted(request):
                self._start(request)
            case TurnEnded(reply):
                self._end(reply)

    def written(self) -> list[Json]:
        return self._segment.as_written(self.spans)

    def hook(self, seen: HookResult) -> None:
        """Most calls only add to their plugin's total. The span leaves with the next write."""
        self._hook_seconds[seen.plugin] += seen.seconds
        decided = _decision(seen) if seen.result else None
        recalled = seen.hook == "add_context" and self._recalled(seen)
        if decided or recalled or seen.error or seen.seconds > SLOW_HOOK_SECONDS:
            self._add(
                "hook",
                **self._lasting(seen.seconds),
                hook=seen.hook,
                plugin=seen.plugin,
                decided=decided,
                recalled=recalled,
                error=seen.error and explain(seen.error),
            )

    def _recalled(self, seen: HookResult) -> str:
        recalls = self._turn.raven.plugins[seen.plugin].flag("recalls")
        return seen.result if recalls and isinstance(seen.result, str) else ""

    def _start(self, request: TurnRequest) -> None:
        raven = self._turn.raven
        settings = raven.settings
        setup = {
            "plugins": [name for name, each in raven.plugins.items() if each.state == "on"],
            "language": settings.language,
            "limits": vars(settings.limits),
            "fallbacks": [each.model for each in settings.fallbacks],
            "places": {
                "workspace": request.workspace,
                "home": raven.home,
                "user": os.path.expanduser("~"),
            },
        }
        self._write(
            "turn",
            start=raven.clock.now(),
            session=request.session,
            parent=request.parent,
            origin=request.origin,
            request=self._request(request),
            setup=self._segment.payload(setup),
        )

    def _history(self, before: Message | None = None) -> None:
        """The session as the turn found it, which is opened only after the turn has started."""
        if not self._has_history:
            self._has_history = True
            found = (each for each in self._turn.session.messages if each is not before)
            self._add("history", messages=self._segment.messages(tuple(found)))

    def _model(self, event: ModelCalled) -> None:
        self._history()
        request, response, segment = event.request, event.response, self._segment
        main = request.purpose == "main"
        span = self._lasting(event.seconds) | {
            "model": request.model.model,
            "purpose": not main and request.purpose,
            "prompt": self._prompt(request),
            "input": segment.messages(request.messages, request.purpose),
            "failures": self._failures.pop(request.purpose, None),
            "first_word": main and self._first_word,
        }
        if span["failures"] and request.fallbacks is not None:
            span["chain"] = 1 + len(request.fallbacks)
        if response:
            # As the history will hold it, so that both are one payload.
            span["output"] = segment.message(replace(response.message, turn=self._turn.request.id))
            span["usage"] = list(vars(response.usage).values())
            span["finish"] = response.finish != "stop" and response.finish
            span |= _source(request, self._answered.pop(id(response), None))
        self._write("model", **span)

    def _call(self, call: ToolCall, result: ToolResult, span: Json) -> None:
        returned = span.pop("returned", result)
        span |= {"name": call.name, "arguments": call.arguments, "status": result.status}
        span["result"] = self._result(call, result)
        limit = self._turn.raven.settings.limits.tool_output_characters
        if result.files or max(len(returned.text), len(result.text)) > limit:
            span["final_only"] = True
        elif returned != result:
            span["returned"] = self._result(call, returned)
        self._write("tool", ms=round(self._now() - span["at"], 1), **span)

    def _end(self, reply: Reply) -> None:
        self._write(
            "end",
            at=self._now(),
            status=reply.status,
            text=reply.text and self._segment.payload(reply.text),
            error=reply.error,
            error_kind=reply.error_kind,
            usage=list(vars(reply.usage).values()),
            hooks={plugin: _ms(seconds) for plugin, seconds in self._hook_seconds.items()},
        )

    def _request(self, request: TurnRequest) -> str:
        names = ("id", "text", "images", "actor", "rights")
        return self._segment.payload({name: getattr(request, name) for name in names})

    def _prompt(self, request: ModelRequest) -> str:
        if not self._knows(key := (request.system, request.tools)):
            tools = list(map(self._tool, request.tools))
            system = self._segment.payload(request.system)
            self._stored[key] = self._segment.payload({"system": system, "tools": tools})
        return self._stored[key]

    def _tool(self, tool: Tool) -> str:
        if not self._knows(tool):
            names = ("name", "description", "parameters", "read_only", "ask")
            fields = {name: getattr(tool, name) for name in names}
            owner = self._turn.raven.tools.owners.get(tool.name, "")
            self._stored[tool] = self._segment.payload(fields | {"plugin": owner})
        return self._stored[tool]

    def _knows(self, key: object) -> bool:
        if found := self._earlier.pop(key, None):
            self._stored[key] = found
        return key in self._stored

    def _result(self, call: ToolCall, result: ToolResult) -> str:
        return self._segment.message(self._turn.result_message(call, result))

    def _lasting(self, seconds: float) -> Json:
        return {"at": max(round(self._now() - seconds * 1000, 1), 0), "ms": _ms(seconds)}

    def _now(self) -> float:
        return _ms(time.perf_counter() - self._began)

    def _add(self, kind: str, **fields: object) -> None:
        self.spans.append(
            self._segment.add({"span": kind, "trace": self._turn.request.id, **fields})
        )

    def _write(self, kind: str, **fields: object) -> None:
        self._add(kind, **fields)
        self._segment.flush(self._file)


def _source(request: ModelRequest, sent: ModelRequest | None) -> Json:
    if not sent:
        return {"unpriced": True}
    model = sent.model
    return {
        "fallback": model.model != request.model.model and model.model,
        "unpriced": not model.price and has_own_address(model),
        "price": model.price and model.price.model_dump(exclude_none=True),
        "hour_cache": caches_for_an_hour(sent),
    }


def _decision(seen: HookResult) -> str | None:
    match seen.result:
        case Decision():
            return ", ".join(name for name, value in vars(seen.result).items() if value)
        case Deny():
            return "deny"
        case Ask() | [Ask(), *_]:
            return "ask"
        case str() if not seen.hook.startswith("add_"):
            return "text"
    return None


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 1)

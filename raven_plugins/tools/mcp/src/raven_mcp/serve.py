"""Raven as an MCP server: one tool that runs a turn, with questions sent back as elicitations."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError

from raven_broker import BROKER, Answer, Question
from raven_kernel import Event, Json, Notice, Raven, RavenError, Reply, ToolError, Turn, tr

FORMS = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)
UNAPPROVED = "An action needed approval, and this client cannot ask for it."


@dataclass
class Run:
    """A turn, and the question that it is waiting on."""

    id: str
    reply: asyncio.Task[Reply]
    can_ask: bool
    asked: int = 0
    question: Question | None = None
    answer: asyncio.Future[Answer | None] = field(default_factory=asyncio.Future)
    attention: asyncio.Event = field(default_factory=asyncio.Event)

    def settle(self, number: int, result: object) -> None:
        """A late answer to one question must not settle the next."""
        if self.question and number == self.asked and not self.answer.done():
            self.answer.set_result(_answer(self.question, result))
            self.question = None


class Desk:
    def __init__(self, raven: Raven) -> None:
        self._raven = raven
        self._runs: dict[str, Run] = {}
        self._stack = AsyncExitStack()
        self._starting, self._started = asyncio.Lock(), False

    @asynccontextmanager
    async def open(self, server: object) -> AsyncIterator[None]:
        with redirect_stdout(sys.stderr):
            async with self._stack:
                yield

    async def run(
        self, prompt: str, context: Context[Any, Any], session: str | None = None
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Give Raven, an agent with files, a shell and other tools, a task or a question.

        To go on with a conversation, pass the session that an earlier result named.
        """
        try:
            run = await self._find_or_start(prompt, session, context)
        except RavenError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        try:
            while not run.reply.done():
                if not (question := run.question) or run.answer.done():
                    run.attention.clear()
                    await run.attention.wait()
                elif context.session.can_send_request:
                    run.settle(run.asked, await _elicit(question, context))
                else:  # in the newer protocol, the client repeats the call with the answer
                    form = types.ElicitRequestFormParams(**_form(question))
                    asked = {str(run.asked): types.ElicitRequest(params=form)}
                    return types.InputRequiredResult(
                        input_requests=dict(asked), request_state=run.id
                    )
        except asyncio.CancelledError:
            self._runs.pop(run.id, None)
            run.reply.cancel()
            raise
        self._runs.pop(run.id, None)
        return _result(run.reply.result())

    async def ask(self, question: Question, turn: Turn) -> Answer | None:
        run = self._runs.get(turn.request.id)
        if run is None or not run.can_ask:
            return None
        run.question, run.answer = question, asyncio.Future()
        run.asked += 1
        run.attention.set()
        try:
            return await run.answer
        finally:
            run.question = None

    async def _find_or_start(
        self, prompt: str, session: str | None, context: Context[Any, Any]
    ) -> Run:
        if context.request_state:
            if (run := self._runs.get(context.request_state)) is None:
                raise ToolError("That turn has ended.")
            if result := (context.input_responses or {}).get(str(run.asked)):
                run.settle(run.asked, result)
            return run
        # Not sooner, or a Raven that lists itself as a server would start copies without end.
        async with self._starting:
            if not self._started:
                await self._stack.enter_async_context(self._raven)
                self._started = True
                if broker := self._raven.find(BROKER):
                    broker.attach(self)
        request = self._raven.request(prompt, session=session)
        can_ask = context.session.check_client_capability(FORMS)
        self._runs[request.id] = run = Run(request.id, self._raven.submit(request), can_ask)
        run.reply.add_done_callback(lambda _: run.attention.set())
        return run


async def serve_stdio(raven: Raven) -> None:
    desk = Desk(raven)
    raven.listeners.append(_show_notice)
    server = MCPServer(
        "raven", version=version("raven-plugin-mcp"), lifespan=desk.open, log_level="WARNING"
    )
    server.add_tool(desk.run, structured_output=False)
    await server.run_stdio_async()


def _show_notice(event: Event, turn: Turn | None) -> None:
    if isinstance(event, Notice):
        print(event.text, file=sys.stderr)


async def _elicit(question: Question, context: Context[Any, Any]) -> object:
    try:
        async with asyncio.timeout(question.seconds):
            return await context.session.elicit_form(
                **_form(question), related_request_id=context.request_id
            )
    except (MCPError, TimeoutError):
        return None


def _form(question: Question) -> Json:
    fields: Json = {"words": {"type": "string", "title": tr("In your own words")}}
    if question.choices:
        fields = {"choice": {"type": "string", "enum": list(question.choices)}, **fields}
    required = ["choice"] if question.kind == "approval" else []
    return {
        "message": f"{question.text}\n{question.detail}".strip(),
        "requested_schema": {"type": "object", "properties": fields, "required": required},
    }


def _answer(question: Question, result: object) -> Answer | None:
    if not isinstance(result, types.ElicitResult):
        return None
    content = (result.content or {}) if result.action == "accept" else {}
    indexes = (i for i, choice in enumerate(question.choices) if choice == content.get("choice"))
    return Answer(next(indexes, None), str(content.get("words") or ""))


def _result(reply: Reply) -> types.CallToolResult:
    problem = UNAPPROVED if reply.status == "needs_approval" else reply.error
    parts = (reply.text, problem, f"[session: {reply.session}]")
    return types.CallToolResult(
        content=[types.TextContent(text=part) for part in parts if part],
        structured_content={"text": reply.text, "status": reply.status, "session": reply.session},
        is_error=reply.status != "answered",
    )

"""The loop: ask the model, run its calls, and go on until there is an answer."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby

from raven_kernel.decisions import Decision
from raven_kernel.errors import RavenError
from raven_kernel.events import MessageAdded, RequestJoined
from raven_kernel.language import phrase, tr
from raven_kernel.messages import CallStatus, Message, ToolCall
from raven_kernel.providers import ModelResponse
from raven_kernel.repeats import Repeats
from raven_kernel.services import SESSIONS
from raven_kernel.session import RolledBack
from raven_kernel.toolset import Toolset
from raven_kernel.turns import Origin, Reply, Turn, TurnRequest, new_id

MAX_EMPTY_ANSWERS = 3
MAX_PARALLEL_CALLS = 16
WARN_AT_REPEAT = 3
EMPTY_NOTE = "Your last reply was empty. Answer the user, or call a tool."
REPEAT_NOTE = "You are repeating calls that give the same results. Try another way, or answer."
UNFINISHED = {
    "length": phrase(
        "The answer was cut off at the model's output limit. "
        "Ask it to go on, or raise max_output_tokens."
    ),
    "refusal": phrase("The vendor's content filter stopped the answer."),
}


class Answerless(RavenError):
    """The turn cannot go on, and has nothing to say."""


async def run_loop(turn: Turn) -> Reply:
    store, request = turn.raven.service(SESSIONS), turn.request
    opened = (
        nullcontext(await store.read(request.session)) if request.ephemeral else store.open(turn)
    )
    async with opened as turn.session:
        return await Loop(turn).run()


async def system_text(turn: Turn) -> str:
    return "\n\n".join(await turn.raven.hooks.collect("add_instructions", str, turn=turn))


class Loop:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.session = turn.session
        self.hooks = turn.raven.hooks
        self.limits = turn.raven.settings.limits
        self.repeats = Repeats()
        self.empty_answers = 0

    async def run(self) -> Reply:
        turn = self.turn
        self.draft = await turn.raven.models.request("main", turn, memo=self.session.memo)
        await self._close_calls("interrupted")
        if turn.request.id in self.session.turn_of:
            answer = self._take_up()
        else:
            answer = await self._admit(turn.request)
        if answer is not None:
            return turn.reply(answer)
        self.draft = replace(self.draft, system=await system_text(turn))
        try:
            for turn.iteration in range(1, self.limits.iterations + 1):
                if reply := await self._iterate():
                    return reply
            text = tr(
                "The turn stopped after {count} steps with no answer. "
                "Ask it to go on, or raise limits.iterations.",
                count=self.limits.iterations,
            )
            raise Answerless(text)
        except Answerless as reason:
            return await self._rescue(str(reason))
        except asyncio.CancelledError:
            await self._close_calls("cancelled")
            raise

    async def _iterate(self) -> Reply | None:
        turn = self.turn
        turn.heed_stop()
        while injected := turn.control.take_injection():
            await turn.emit(RequestJoined(injected.request))
            if (answer := await self._admit(injected.request)) is not None:
                injected.settle(await turn.raven.deliver(turn.reply(answer), turn))

        toolset = turn.raven.tools.toolset(turn.request.rights)
        before = await self.hooks.phase("before_iteration", tools=toolset.tools, turn=turn)
        if reply := await self._obey(before):
            return reply
        if before.tools is not None:
            toolset = Toolset(before.tools, self.limits.tool_schema_bytes)

        response = await self._ask(toolset)
        message = self._own(response.message)
        if not message.calls and not message.text.strip():
            await self._nudge(response)
            return None
        self.empty_answers = 0
        await self._add(message)

        calls = [toolset.unwrap(call) for call in message.calls]
        results: list[Message] = []
        if calls:
            gate = await self.hooks.phase("before_execute_tools", calls=tuple(calls), turn=turn)
            if gate.rollback or gate.answer is not None:
                return await self._obey(gate)
            results = await self._execute(calls, toolset)
            await self._note(gate.note)

        after = await self.hooks.phase(
            "after_iteration", message=message, results=tuple(results), turn=turn
        )
        if (reply := await self._obey(after)) or after.rollback:
            return reply
        if calls:
            await self._watch_repeats(calls, results)
            return None
        if response.finish in UNFINISHED:
            return turn.reply(
                message.text, "failed", tr(UNFINISHED[response.finish]), response.finish
            )
        return turn.reply(message.text)

    async def _admit(self, request: TurnRequest) -> str | None:
        """Add a request to the history, unless a hook answers it."""
        decision = Decision()
        if request.origin == Origin.USER:
            decision = await self.hooks.phase(
                "before_user_inbound", text=request.text, turn=self.turn
            )
        if decision.answer is not None:
            return decision.answer
        text = request.text if decision.text is None else decision.text
        context = await self.hooks.collect("add_context", str, text=text, turn=self.turn)
        joined = "\n".join(filter(None, [*context, decision.note]))
        own = self.turn.request.id
        injected = None if request.id == own else request.id
        await self._add(Message("user", text, joined, request.images, turn=own, injected=injected))
        return None

    def _take_up(self) -> str | None:
        """Restore a turn that is submitted again. Gives its answer, if it had got that far."""
        messages, turn_id = self.session.messages, self.session.turn_of[self.turn.request.id]
        own = [message for message in messages if message.turn == turn_id]
        self.turn.files.update(dict.fromkeys(file for each in own for file in each.files))
        self.turn.untrusted |= any(each.untrusted for each in own)
        spoken = [message for message in own if message.role != "user" or message.text]
        if spoken and spoken[-1].role == "assistant":
            return spoken[-1].text
        if messages[-1].turn != turn_id:
            raise RavenError(
                tr("This turn cannot be taken up again: the conversation has moved on.")
            )
        return None

    async def _ask(self, toolset: Toolset) -> ModelResponse:
        turn = self.turn
        request = replace(self.draft, tools=toolset.declared, messages=tuple(self.session.messages))
        request = await self.hooks.pipe("before_model_call", "request", request, turn=turn)
        return await turn.raven.models.ask(request, turn)

    def _own(self, message: Message) -> Message:
        """The message as part of this turn, each call with an id that the session has not seen."""
        calls: dict[str, ToolCall] = {}
        for call in message.calls:
            fresh = call.id and call.id not in calls and call.id not in self.session.call_ids
            unique = call if fresh else replace(call, id=f"call_{new_id()}")
            calls[unique.id] = unique
        return replace(message, calls=tuple(calls.values()), turn=self.turn.request.id)

    async def _execute(self, calls: Sequence[ToolCall], toolset: Toolset) -> list[Message]:
        """Neighbouring read-only calls run together. Any other runs alone, in its place."""
        turn, slots = self.turn, asyncio.Semaphore(MAX_PARALLEL_CALLS)

        async def one(call: ToolCall) -> Message:
            async with slots:
                result = await turn.raven.tools.execute(call, toolset, turn)
            message = turn.result_message(call, result)
            await self._add(message)
            return message

        def only_reads(call: ToolCall) -> bool:
            return (tool := toolset.get(call.name)) is not None and tool.read_only

        results: list[Message] = []
        for together, neighbours in groupby(calls, only_reads):
            batch = list(neighbours)
            if together and len(batch) > 1:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(one(call)) for call in batch]
                results += [task.result() for task in tasks]
            else:
                results += [await one(call) for call in batch]
        return results

    async def _obey(self, decision: Decision) -> Reply | None:
        if decision.answer is not None:
            await self._close_calls("cancelled")
            return await self._answer(decision.answer)
        if decision.rollback:
            await self.session.append(RolledBack())
        await self._note(decision.note)
        return None

    async def _nudge(self, response: ModelResponse) -> None:
        self.empty_answers += 1
        if response.finish in UNFINISHED:
            raise Answerless(tr(UNFINISHED[response.finish]))
        if self.empty_answers >= MAX_EMPTY_ANSWERS:
            text = tr(
                "The model gave an empty answer {count} times. Try again, or choose another model.",
                count=MAX_EMPTY_ANSWERS,
            )
            raise Answerless(text)
        if self.empty_answers == 1:
            await self._note(EMPTY_NOTE)

    async def _watch_repeats(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        count = self.repeats.count(calls, results)
        if count >= self.limits.repeats:
            text = tr(
                "The turn stopped because the model kept repeating {tool} with the same "
                "result ({count} times). Rephrase the request, or raise limits.repeats.",
                tool=calls[0].name[:64],
                count=count,
            )
            raise Answerless(text)
        if count == WARN_AT_REPEAT:
            await self._note(REPEAT_NOTE)

    async def _rescue(self, reason: str) -> Reply:
        decision = await self.hooks.phase("terminal_answerless", reason=reason, turn=self.turn)
        if text := decision.answer or decision.text:
            return await self._answer(text)
        return self.turn.reply("", "failed", reason, "no_answer")

    async def _answer(self, text: str) -> Reply:
        """A hook's answer joins the history, so that the user's next message makes sense."""
        if text.strip():
            await self._add(Message("assistant", text, turn=self.turn.request.id))
        return self.turn.reply(text)

    async def _note(self, note: str | None) -> None:
        if note:
            await self._add(Message("user", context=note, turn=self.turn.request.id))

    async def _close_calls(self, status: CallStatus) -> None:
        for result in self.session.stand_in_results(status):
            await self._add(result)

    async def _add(self, message: Message) -> None:
        await self.session.append(message)
        await self.turn.emit(MessageAdded(message))

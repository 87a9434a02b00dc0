"""Each wire format as an endpoint writes and reads it, so that one test can cover them all."""

import json

from support.checks import assert_valid_chat
from support.endpoint import chunk, events, part


class Chat:
    """A call is an (id, name, arguments) triple. `ending` is stop, length, refusal or None."""

    model, settings, path = "openai/test", (), "/v1/chat/completions"

    def answer(self, text="", calls=(), ending="stop"):
        items = [chunk(role="assistant"), *(chunk(content=piece) for piece in halves(text))]
        items += [
            chunk(tool_calls=[part(name, arguments, id, index)])
            for index, (id, name, arguments) in enumerate(calls)
        ]
        if ending is None:
            return events(*items)
        reasons = {"stop": "tool_calls" if calls else "stop", "refusal": "content_filter"}
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
        usage["prompt_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
        last = {"choices": [], "usage": usage}
        return events(*items, chunk(reasons.get(ending, ending)), last, "[DONE]")

    def signed(self, signature):
        extra = {"extra_content": {"google": {"thought_signature": signature}}}
        call = part("look", {"path": "a.md"}, **extra)
        return events(chunk(tool_calls=[call]), chunk("tool_calls"), "[DONE]")

    def breaks(self, code, message):
        return events(chunk(content="The"), {"error": {"type": code, "message": message}})

    def exchanges(self, request):
        """The (id, arguments, result) of each call in a request, which must be valid."""
        assert_valid_chat([{"content": None, **message} for message in request.messages])
        calls = [call for each in request.messages for call in each.get("tool_calls", ())]
        return [
            (call["id"], json.loads(call["function"]["arguments"]), result)
            for call, result in zip(calls, request.results, strict=True)
        ]


class ThroughLiteLLM(Chat):
    model = "litellm/openai/test"


class Messages:
    model, settings, path = "anthropic/test", (), "/v1/messages"

    def answer(self, text="", calls=(), ending="stop"):
        blocks = [self.text(text)] if text else []
        blocks += [self.call(*call) for call in calls]
        reasons = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens"}
        return self.stream(*blocks, reason=reasons.get(ending, ending))

    def signed(self, signature):
        call = self.call("call_1", "look", {"path": "a.md"})
        return self.stream(self.thinking("plan", signature), call, reason="tool_use")

    def breaks(self, code, message):
        return events({"type": "error", "error": {"type": code, "message": message}})

    def text(self, text):
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
        return {"type": "text", "text": ""}, deltas

    def thinking(self, text, signature):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(text)]
        deltas.append({"type": "signature_delta", "signature": signature})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas

    def call(self, id, name, arguments):
        pieces = halves(as_text(arguments))
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        return {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas

    def stream(self, *blocks, reason="end_turn"):
        usage = {"input_tokens": 10, "output_tokens": 1}
        usage |= {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        message = {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}
        items = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (start, deltas) in enumerate(blocks):
            items.append({"type": "content_block_start", "index": index, "content_block": start})
            items += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            items.append({"type": "content_block_stop", "index": index})
        if reason:
            end = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}
            items += [{"type": "message_delta", **end}, {"type": "message_stop"}]
        return events(*items)

    def exchanges(self, request):
        found, waiting = [], []
        for number, message in enumerate(request.messages):
            assert message["role"] == ("user", "assistant")[number % 2]
            blocks = message["content"]
            assert blocks
            assert all(block["text"].strip() for block in blocks if block["type"] == "text")
            for call, result in zip(waiting, blocks[: len(waiting)], strict=True):
                assert result["tool_use_id"] == call["id"]
                found.append((call["id"], call["input"], result["content"]))
            waiting = [block for block in blocks if block["type"] == "tool_use"]
        assert not waiting
        assert request.body.get("tools") or not found
        return found


class Responses:
    model, settings, path = "openai/test", (("plugins.openai.api", "responses"),), "/v1/responses"

    def answer(self, text="", calls=(), ending="stop"):
        items = [self.text(text)] if text else []
        return self.stream(*items, *(self.call(*call) for call in calls), ending=ending)

    def signed(self, signature):
        return self.stream(self.reasoning(signature), self.call("call_1", "look", {"path": "a.md"}))

    def breaks(self, code, message):
        response = {"status": "failed", "error": {"code": code, "message": message}}
        return events({"type": "response.failed", "response": response})

    def text(self, text, **extra):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **extra}

    def reasoning(self, signature):
        summary = [{"type": "summary_text", "text": "plan"}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "status": "completed"}
        return {**item, "encrypted_content": signature}

    def call(self, id, name, arguments):
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        return {**item, "arguments": as_text(arguments)}

    def stream(self, *items, ending="stop"):
        stream = [{"type": "response.created", "response": {"error": None}}]
        for item in items:
            stream.append({"type": "response.output_item.added", "item": {"type": item["type"]}})
            if item["type"] == "message":
                pieces = halves(item["content"][0]["text"])
                stream += [{"type": "response.output_text.delta", "delta": p} for p in pieces]
            stream.append({"type": "response.output_item.done", "item": item})
        details = {"cached_tokens": 60, "cache_write_tokens": 30}
        usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": details}
        response = {"output": items, "usage": usage}
        if ending == "stop":
            stream.append({"type": "response.completed", "response": response})
        elif ending:
            reason = {"length": "max_output_tokens", "refusal": "content_filter"}[ending]
            response["incomplete_details"] = {"reason": reason}
            stream.append({"type": "response.incomplete", "response": response})
        return events(*stream)

    def exchanges(self, request):
        items = request.body["input"]
        assert all(item["content"] for item in items if "role" in item)
        calls = [item for item in items if item.get("type") == "function_call"]
        outputs = [item for item in items if item.get("type") == "function_call_output"]
        assert [call["call_id"] for call in calls] == [output["call_id"] for output in outputs]
        return [
            (call["call_id"], json.loads(call["arguments"]), output["output"])
            for call, output in zip(calls, outputs, strict=True)
        ]


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


CHAT, MESSAGES, RESPONSES, LITELLM = Chat(), Messages(), Responses(), ThroughLiteLLM()
FORMATS = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES, "litellm": LITELLM}

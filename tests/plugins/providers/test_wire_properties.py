import asyncio
import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import Message, Model, ModelRequest, ToolCall
from raven_wire import (
    Speech,
    Thought,
    chat_body,
    encode_history,
    message_of,
    parts_of,
    read_chat_reply,
)
from support.endpoint import chunk

MODEL = Model(model="openai/test")


def read(chunks):
    """The message, and the events on the way."""
    emitted = []

    async def stream():
        for each in [*chunks, chunk("stop")]:
            yield each

    async def emit(event):
        emitted.append(event)

    return asyncio.run(read_chat_reply(stream(), MODEL, emit)).message, emitted


def split(data, text):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


tricky = joined("{", "}", '"', "\\", " ", "a", "é")
values = st.recursive(
    tricky | st.integers(), lambda inner: st.dictionaries(tricky, inner, max_size=2)
)
tool_calls = st.lists(
    st.tuples(st.sampled_from(["look", "exec"]), st.dictionaries(tricky, values, max_size=2)),
    min_size=1,
    max_size=4,
)


@given(
    tool_calls,
    st.sampled_from(["counted", "zero", "absent"]),
    st.sampled_from(["unique", "same", "absent"]),
    st.sampled_from([(), ("id",), ("id", "name")]),
    st.data(),
)
def test_calls_come_out_as_they_went_in_however_a_server_labels_them(
    calls, indexes, ids, repeated, data
):
    streams = []
    for number, (name, arguments) in enumerate(calls):
        index = {"counted": number, "zero": 0, "absent": None}[indexes]
        call_id = {"unique": f"id_{number}", "same": "id", "absent": None}[ids]
        streams.append(fragments := [])
        for place, piece in enumerate(split(data, json.dumps(arguments))):
            labels = repeated if place else ("id", "name")
            function = {"name": name if "name" in labels else None, "arguments": piece}
            part = {"index": index, "id": call_id if "id" in labels else None, "function": function}
            fragments.append(chunk(tool_calls=[part]))
    # Only calls with an index of their own can be interleaved.
    chunks = [stream.pop(0) for stream in streams] if indexes == "counted" else []
    while waiting := list(filter(None, streams)):
        chunks.append(waiting[data.draw(st.integers(-1, 0)) if indexes == "counted" else 0].pop(0))
    message, _ = read(chunks)
    assert [(call.name, call.arguments) for call in message.calls] == calls
    assert not any(call.fault for call in message.calls)


@given(joined("<think>", "</think>", "<", "</th", "<thi", " ", "\n", "a"), st.data())
def test_think_tags_give_the_same_however_the_text_is_split(text, data):
    thought, answer = "", text
    if text.lstrip().startswith("<think>"):
        thought, _, answer = text.lstrip().removeprefix("<think>").partition("</think>")
        answer = answer.lstrip()
    message, emitted = read([chunk(content=piece) for piece in split(data, text)])
    assert (message.reasoning or "", message.text) == (thought, answer)
    assert "".join(event.text for event in emitted if event.type == "text_delta") == answer


messages = st.builds(Message, st.sampled_from(["user", "assistant", "tool"]), joined("a", "b"))
changes = st.lists(st.tuples(st.none() | st.integers(0, 8), st.lists(messages, max_size=4)))


@given(changes)
def test_a_history_encoded_step_by_step_equals_one_encoded_from_scratch(changes):
    history, memo = (), {}
    for keep, added in changes:
        history = (*history[:keep], *added)
        incremental = chat_body(ModelRequest(model=MODEL, messages=history, memo=memo))
        assert incremental == chat_body(ModelRequest(model=MODEL, messages=history))


def test_a_step_encodes_only_what_is_new():
    sizes, memo, history = [], {}, (Message("user", "go"),)

    def encode(messages, model, marks):
        sizes.append(len(messages))
        return [{"text": message.text} for message in messages]

    for number in range(50):
        sizes.clear()
        history += (Message("assistant", str(number)), Message("tool", "result"))
        pieces = encode_history(ModelRequest(model=MODEL, messages=history, memo=memo), encode)
    assert (b",".join(pieces).count(b"text"), sizes) == (101, [2, 2])


parts = st.one_of(
    st.builds(Thought, st.fixed_dictionaries({"signature": st.text()})),
    st.builds(Speech, st.text(min_size=1).filter(str.strip), st.sampled_from([None, "commentary"])),
    st.builds(ToolCall, st.text(), st.just("look")),
)


@given(st.lists(parts))
def test_the_parts_of_a_signed_answer_keep_their_order(parts):
    parts = [Thought({"signature": "first"}), *parts]
    message = message_of(parts, "", MODEL)
    assert parts_of(message, MODEL) == parts
    foreign = parts_of(message, Model(model="openai/other"))
    assert not any(isinstance(part, Thought) for part in foreign)

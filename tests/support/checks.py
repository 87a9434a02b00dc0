"""Assertions and waits that several tests share."""

import asyncio
import json
import os
import time


def assert_valid_chat(messages):
    """What a strict chat-completions endpoint demands of a history."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting, "a call has no result"
        assert message["content"] or message.get("tool_calls"), "an empty message"
        for call in message.get("tool_calls", ()):
            assert call["id"] not in seen
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            seen.add(call["id"])
            waiting.append(call["id"])
    assert not waiting, "a call has no result"


def assert_valid_history(messages):
    waiting = []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting, "a call has no result"
            waiting = [call.id for call in message.calls]
    assert not waiting, "a call has no result"


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


async def until(condition):
    return await asyncio.to_thread(wait_for, condition)


def exists(pid):
    """True for a zombie too."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True

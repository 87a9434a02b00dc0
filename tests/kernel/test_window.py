from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import Image, Message, ToolCall
from raven_kernel.window import Window
from support.checks import assert_valid_history

PICTURE = (Image("image/png", "AAAA"),)


def turn(name, *steps, ask=20, images=(), answer=True):
    """Each step is a list of the sizes of its results."""
    messages = [Message("user", f"{name}?" + "q" * ask, images=images, turn=name)]
    for step, sizes in enumerate(steps):
        calls = tuple(ToolCall(f"{name}-{step}-{n}", "look") for n in range(len(sizes)))
        messages.append(Message("assistant", calls=calls, turn=name))
        for call, size in zip(calls, sizes, strict=True):
            messages.append(Message("tool", "r" * size, call_id=call.id, turn=name))
    return (*messages, *[Message("assistant", f"{name}!", turn=name)] * answer)


def weight(messages):
    return sum(message.tokens for message in messages)


@st.composite
def histories(draw):
    steps = st.lists(st.lists(st.integers(1, 30_000), min_size=1, max_size=4), max_size=5)
    count = draw(st.integers(1, 8))
    return tuple(
        message
        for number in range(count)
        for message in turn(
            f"t{number}",
            *draw(steps),
            ask=draw(st.integers(1, 1500)),
            images=PICTURE * draw(st.integers(0, 1)),
            answer=number < count - 1,
        )
    )


def test_images_go_first_then_results_then_turns():
    history = (
        *turn("old", [3000], ask=1500, images=PICTURE),
        *turn("mid", ask=300),
        *turn("now", images=PICTURE, answer=False),
    )
    assert Window().fit(history, weight(history)) == history

    view = Window().fit(history, weight(history) - 1)
    assert (view[0].images, view[2:]) == ((), history[2:])

    view = Window().fit(history, 3600)
    assert (view[0].text.startswith("old?"), "2700 characters left out" in view[2].text) == (
        True,
        True,
    )

    view = Window().fit(history, 2200)
    assert not any(each.turn == "old" for each in view)
    assert "left out to fit" in view[0].context
    assert view[-1] == history[-1]


def test_the_prefix_holds_still_between_cuts():
    window, history, previous, cuts = Window(), (), (), 0
    for number in range(300):
        whole = turn(f"t{number}", ask=300)
        view = window.fit((*history, whole[0]), 10_000)
        cuts += view[: len(previous)] != previous
        history, previous = (*history, *whole), view
    assert 0 < cuts <= 12


@given(histories(), st.integers(3500, 30_000))
def test_every_view_fits_is_valid_and_holds_the_request(history, budget):
    window = Window()
    view = window.fit(history, budget)
    assert window.tokens == weight(view) <= budget
    assert_valid_history(view)
    assert next(each for each in history if each.turn == history[-1].turn) in view
    assert view[-1].call_id == history[-1].call_id


@given(histories(), st.integers(3500, 30_000))
def test_a_later_process_sees_what_a_running_one_sees(history, budget):
    running = Window()
    for index, message in enumerate(history):
        if message.role == "assistant":
            running.fit(history[:index], budget)
    assert running.fit(history, budget) == Window().fit(history, budget)

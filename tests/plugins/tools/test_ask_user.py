import asyncio

import pytest

from raven_broker import BROKER, Answer
from support.plugins import Answering

COLOUR = {"question": "Colour?", "choices": ["red", "blue"], "recommended": "blue"}


async def test_choices_notes_and_free_text_reach_the_model(make_raven):
    async with make_raven() as raven:
        person = Answering(raven, Answer(0, "dark"), Answer(text="Ada"))
        text = await raven.call_tool("ask_user", questions=[COLOUR, "Name?"])
    assert text == "Colour?\n-> red (their note: dark)\nName?\n-> Ada"
    assert [(each.text, each.recommended) for each in person.questions] == [
        ("(1/2) Colour?", 1),
        ("(2/2) Name?", None),
    ]


async def test_with_nobody_there_the_default_is_marked_as_one(make_raven):
    async with make_raven() as raven:
        text = await raven.call_tool("ask_user", questions=[COLOUR, "Name?"])
    assert "default and not the user's word: blue" in text
    assert text.endswith("Nobody is there. Use your judgement, and say what you assumed.")


async def test_all_questions_share_one_time_budget(make_raven):
    asked = []

    class Away:
        async def ask(self, question, turn):
            asked.append(question)
            await asyncio.Event().wait()

    async with make_raven(settings={"plugins.ask_user.seconds": 0.1}) as raven:
        raven.service(BROKER).attach(Away())
        text = await raven.call_tool("ask_user", questions=[COLOUR] * 3)
    assert (len(asked), text.count("Time ran out")) == (1, 3)


@pytest.mark.parametrize("questions", [[], ["?"] * 9, [{**COLOUR, "recommended": "green"}]])
async def test_a_senseless_call_asks_nobody(make_raven, questions):
    async with make_raven() as raven:
        person = Answering(raven)
        assert (await raven.call_tool("ask_user", questions=questions)).startswith("Error")
    assert person.questions == []

"""A seeded conversation with planted facts, and a model that plays its part in it."""

import random
import re
from dataclasses import dataclass

from support.billing import results_in, text_of, tool_use

WORDS = """the a of to and in that is for it with as on be at by this from or have not are but which
was we you can will if all more when one about so there what up out time some them other into then
file test build change error value report table query server branch review module config request
cache index limit format export import release schedule window result folder script update"""
THINGS = "locker invoice parcel printer archive vendor gateway ticket permit voucher"
PLACES = "Lisbon Osaka Nairobi Quito Tallinn"
QUESTION = "Look it up: what is the "


@dataclass(frozen=True)
class Exchange:
    request: str
    files: tuple[str, ...]
    answer: str


def conversation(turns, seed, timed):
    """The exchanges, and the facts by what they are called. `timed` turns are all of one size."""
    dice = random.Random(seed)

    def prose(least, most):
        return " ".join(dice.choices(WORDS.split(), k=dice.randint(least, most))).capitalize() + "."

    names = [f"{place} {thing} code" for place in PLACES.split() for thing in THINGS.split()]
    facts = {name: f"{dice.randrange(10**7, 10**8)}" for name in names}
    places = dice.sample(sorted(set(range(1, turns - 20)) - set(timed)), len(facts))
    planted = dict(zip(places, facts.items(), strict=True))
    exchanges = []
    for number in range(1, turns + 1):
        request, answer = prose(10, 80), prose(30, 150)
        files = [prose(50, 600) for _ in range(dice.choice([0, 0, 1, 1, 2, 3]))]
        if number in timed:
            request, files, answer = prose(40, 40), [prose(300, 300)], prose(90, 90)
        if number in planted:
            fact = "The {} is {}.".format(*planted[number])
            if files:
                files[0] += f"\n{fact}\n{prose(20, 200)}"
            else:
                request += f" {fact}"
        exchanges.append(Exchange(f"Turn {number}. {request}", tuple(files), answer))
    return exchanges, facts


class Player:
    """As the agent it reads the exchange's files one by one. As the curator it makes a plan."""

    def __init__(self):
        self.steps, self.said, self.purposes, self.results = [], [], [], []
        self.without_last_five = 0

    def __call__(self, body):
        if "curator_build_context" in [each["name"] for each in body["tools"]]:
            self.purposes.append("curator")
            notes = [f"A note on the work so far, the {n}th of its kind." for n in range(8)]
            state = {"goals": notes[:2], "open_threads": notes[2:4], "decisions": notes[4:]}
            return [
                tool_use("curator_update_working_state", **state),
                tool_use("curator_build_context"),
            ]
        self.purposes.append("main")
        self._check(body)
        self.results = results_in(body)
        self.said.append(step := self.steps.pop(0))
        return step

    def _check(self, body):
        """Whether the last five steps are there word for word, with their results uncut."""
        steps = [n for n, each in enumerate(body["messages"]) if each["role"] == "assistant"][-5:]
        sent = [body["messages"][n]["content"][0] for n in steps]
        sent = [block.get("text") or [tool_use(block["name"], **block["input"])] for block in sent]
        since = body["messages"][steps[0] :] if steps else []
        text = "".join(text_of(block) for each in since for block in each["content"])
        self.without_last_five += sent != self.said[-5:] or bool(re.search("left out", text))

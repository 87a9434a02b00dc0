"""Plays the model and the peer, and judges the gateway by what those two and the ledger saw."""

import asyncio
import json
import re
from collections import Counter, defaultdict

NAME = re.compile(r"\bc\d+m\d+\b")
ORDER = re.compile(r"\b(c\d+m\d+) wants (a mark|a receipt)")
SIGNS = ("stored", "asked", "called", "answered", "delivered")


def conversation_of(name):
    return name.partition("m")[0]


class Witness:
    """A message is named `c3m7`. The model's answer names all that came since its last answer."""

    def __init__(self, random):
        self._random = random
        self.signs = {sign: asyncio.Event() for sign in SIGNS}
        self.models, self.running = set(), set()
        self.results = {}
        """For each call's id, its message and what the model was told of it."""
        self.replies, self.copies = {}, 0
        self.answered, self.probed = defaultdict(asyncio.Event), defaultdict(asyncio.Event)
        self.faults = []

    async def model(self, body):
        self.models.add(body["model"])
        history = body["messages"]
        names = [n for e in history if e["role"] == "user" for n in NAME.findall(e["content"])]
        ends = [n for n, e in enumerate(history) if e["role"] == "assistant" and e["content"]]
        turn = history[ends[-1] + 1 if ends else 0 :]
        words = " ".join(each["content"] for each in turn if each["role"] == "user")
        if not NAME.search(words):
            return {"content": "probed"}
        conversation = conversation_of(names[0])
        if names != [f"{conversation}m{number}" for number in range(len(names))]:
            self.faults.append(f"the model was shown {names}")
        self.running.add(conversation)
        self.signs["asked"].set()
        tried = self._tried(turn)
        # Some steps are slow, so that later messages find the turn running.
        await asyncio.sleep(self._random.uniform(0.01, self._random.choice((0.1, 1))))
        if orders := [order for order in ORDER.findall(words) if order[0] not in tried]:
            self.signs["called"].set()
            return {"tool_calls": [self._call(n, *order) for n, order in enumerate(orders)]}
        self.running.discard(conversation)
        self.signs["answered"].set()
        return {"content": "This answers " + " ".join(NAME.findall(words))}

    async def receiver(self, id, data):
        if self._random.random() < 0.02:
            return 503
        if id in self.replies:
            self.copies += 1
            if self.replies[id] != data:
                self.faults.append(f"{id} was {self.replies[id]}, and then {data}")
        else:
            self.replies[id] = data
            for name in NAME.findall(data["text"]):
                self.answered[name].set()
            if data["text"] == "probed":
                self.probed[data["conversation"]].set()
        self.signs["delivered"].set()
        await asyncio.sleep(self._random.uniform(0, 0.05))
        return 204

    def judge(self, texts, ledger):
        """`texts` has each message by its name, in the order that its conversation sent them."""
        faults, sent, covered, files = list(self.faults), defaultdict(list), defaultdict(list), []
        for name in texts:
            sent[conversation_of(name)].append(name)
        for data in self.replies.values():
            covered[data["conversation"]] += NAME.findall(data["text"])
            files += [file["name"] for file in data["files"]]
            if not (
                data["files"] or re.fullmatch(r"probed|This answers( c\d+m\d+)+", data["text"])
            ):
                faults.append(f"a reply that the model never gave: {data}")
        for conversation in {*sent, *covered}:
            if (found := covered[conversation]) != sent[conversation]:
                faults.append(f"{conversation} had answers to {found}")
        marks = Counter(ledger)
        faults += [f"the tool ran {n} times for {name}" for name, n in marks.items() if n > 1]
        done = {name for name, told in self.results.values() if told == "done"}
        cut = {name for name, told in self.results.values() if told == "cut"}
        ordered = {name for name, text in texts.items() if ORDER.search(text)}
        faults += [f"the tool never ran for {name}" for name in ordered - cut - set(marks)]
        receipts = Counter(name for name in done if "receipt" in texts[name])
        faults += [f"the file {name} was lost" for name in receipts - Counter(files)]
        faults += [f"the file {name} came once too often" for name in Counter(files) - receipts]
        told = Counter(told for _, told in self.results.values())
        return {
            "answered": sum(self.answered[name].is_set() for name in texts),
            "replies": sum(bool(NAME.search(data["text"])) for data in self.replies.values()),
            "files": len(files),
            "copies_dropped_by_id": self.copies,
            "tool_runs": len(ledger),
            "calls_reported_as_cut": told["cut"],
            "cut_after_their_effect": len(cut & set(marks)),
            "calls_reported_as_not_begun": told["not begun"],
            "faults": faults,
        }

    def _tried(self, turn):
        """As a careful model would, it calls again only when told that the call never began."""
        calls = (call for each in turn for call in each.get("tool_calls", ()))
        names = {c["id"]: json.loads(c["function"]["arguments"])["message"] for c in calls}
        tried = set()
        for result in (each for each in turn if each["role"] == "tool"):
            text, id = result["content"], result["tool_call_id"]
            meanings = {"Recorded.": "done", "partly run": "cut", "before it ran": "not begun"}
            if not (told := next((meanings[key] for key in meanings if key in text), None)):
                self.faults.append(f"a call gave {text!r}")
            self.results[id] = names[id], told
            if told != "not begun":
                tried.add(names[id])
        return tried

    def _call(self, index, name, wanted):
        seconds = self._random.uniform(0, 0.1)
        arguments = {"message": name, "seconds": seconds, "receipt": wanted == "a receipt"}
        function = {"name": "record", "arguments": json.dumps(arguments)}
        id = f"call_{self._random.getrandbits(64):x}"
        return {"index": index, "id": id, "type": "function", "function": function}

"""Who can read a room, and the chats that it holds.

A group's chat is its room's id. A private chat is `PERSON/ROOM`, so when others come into that room
they meet another conversation, and what is meant for the person alone can be held back.
"""

import re
from dataclasses import dataclass

from raven_kernel import Json
from raven_matrix.homeserver import Homeserver

STATE = ["m.room.member", "m.room.encryption", "m.room.join_rules", "m.room.history_visibility"]


def private_chat(person: str, room: str) -> str:
    return f"{person}/{room}"


def person_and_room(chat: str) -> tuple[str, str]:
    found = re.fullmatch(r"(@[^:]*:[^/]*)/(.*)", chat)
    return (found[1], found[2]) if found else ("", chat)


@dataclass(frozen=True)
class Room:
    """`members` has the name of each who has joined or is invited."""

    id: str
    members: dict[str, str]
    closed: bool
    encrypted: bool

    @classmethod
    def of(cls, id: str, state: list[Json]) -> "Room":
        members = {
            each["state_key"]: str(each["content"].get("displayname") or "")
            for each in state
            if each["type"] == "m.room.member"
            and each["content"].get("membership") in ("join", "invite")
        }
        rules = {each["type"]: each["content"] for each in state if not each["state_key"]}
        entry = rules.get("m.room.join_rules", {}).get("join_rule", "invite")
        history = rules.get("m.room.history_visibility", {}).get("history_visibility")
        closed = entry in ("invite", "knock") and history != "world_readable"
        return cls(id, members, closed, "m.room.encryption" in rules)

    def is_only_for(self, *people: str) -> bool:
        return self.closed and self.members.keys() <= set(people)


class Rooms:
    def __init__(self, server: Homeserver) -> None:
        self._server = server
        self._known: dict[str, Room] = {}
        self._changes = 0

    async def get(self, id: str, fresh: bool = False) -> Room:
        if not fresh and id in self._known:
            return self._known[id]
        changes = self._changes
        room = Room.of(id, await self._server.get("rooms", id, "state"))
        if changes == self._changes:
            self._known[id] = room
        return room

    def follow(self, rooms: Json) -> None:
        """Takes the rooms of a sync, and forgets what may have changed."""
        for id, news in (rooms.get("join", {}) | rooms.get("leave", {})).items():
            timeline = news.get("timeline", {})
            events = [*news.get("state", {}).get("events", ()), *timeline.get("events", ())]
            if timeline.get("limited") or any("state_key" in each for each in events):
                self._changes += 1
                self._known.pop(id, None)

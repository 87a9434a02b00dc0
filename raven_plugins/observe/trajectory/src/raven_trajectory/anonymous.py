"""Puts neutral folders and a neutral name in the place of the user's."""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from raven_tracing import Incomplete, Payloads
from raven_trajectory.bundle import Bundle
from raven_trajectory.comparing import Paths, spellings

NEUTRAL = {"workspace": "/workspace", "home": "/home/user/.raven", "user": "/home/user"}
# As words they name nobody, and Raven's own texts, which a replay makes anew, may hold them.
COMMON = (
    "admin agent app data dev guest home max nobody node raven root runner sandbox test tmp ubuntu "
    "user will work"
)
# The names of a long result's file are hashes, of its session's name and of its text.
KEPT_OUTPUT = re.compile(r"/output/[0-9a-f]{12}/[0-9a-f]{12}\.txt")


class Anonymous:
    def __init__(self, bundle: Bundle) -> None:
        places: list[dict[str, str]] = []
        for ref, data in bundle.artifacts.items():
            if isinstance(data, dict) and "places" in data:
                with suppress(Incomplete):
                    places.append(Payloads(bundle.artifacts).setup(ref).places)
        pairs = []
        for kind, neutral in NEUTRAL.items():
            folders = dict.fromkeys(each[kind] for each in places if kind in each)
            pairs += [(old, f"{neutral}-{n}" if n else neutral) for n, old in enumerate(folders)]
        whole = Paths(pairs)
        self._paths = Paths(
            [(path, whole(each[kind])) for each in places for kind, path in spellings(each)]
        )
        names = {PurePosixPath(each.get("user", "")).name for each in places} - {*COMMON.split()}
        either = "|".join(re.escape(name) for name in sorted(names) if len(name) > 2) or "(?!)"
        start = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=%2[Ff]))"
        self._name = re.compile(rf"(?={either}){start}(?:{either})(?![A-Za-z0-9])")

    def __call__(self, text: str) -> str:
        text = KEPT_OUTPUT.sub("/output/result.txt", self._paths(text))
        return self._name.sub("user", text)

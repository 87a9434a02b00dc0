"""Seeded sessions: what the user says, how long they wait, and what the model does."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.billing import tool_use

TURNS = 20
FILES = 120
WIDE_TURNS = (5, 13)
LONG_PAUSE_TURN, LONG_PAUSE_SECONDS = 11, 720
PROSE = (
    "the a of to and in that is for it with as this we can should when order invoice customer "
    "report change value check result because before after number total account payment review "
    "question example different important configuration"
)
WORDS = PROSE.split()


@dataclass(frozen=True)
class Exchange:
    pause: float
    text: str
    steps: list[list[Any]]


def fill(workspace: Path, rng: random.Random) -> None:
    workspace.mkdir()
    for number in range(FILES):
        lines = (
            "    {}_{} = {}({}, {})\n".format(*rng.choices(WORDS, k=4), rng.randrange(1000))
            for _ in range(int(rng.triangular(15, 300, 40)))
        )
        (workspace / f"part_{number}.py").write_text(f"def part_{number}():\n{''.join(lines)}")


def script(kind: str, rng: random.Random) -> list[Exchange]:
    exchanges = []
    for number in range(TURNS):
        works = kind == "tool" or (kind == "mixed" and number % 2 == 1)
        widths = [rng.choice((1, 1, 1, 2, 3)) for _ in range(rng.randint(1, 4) if works else 0)]
        if works and number in WIDE_TURNS:
            widths.append(rng.randint(12, 16))
        steps = [[_prose(rng, 5, 30), *(_call(rng) for _ in range(width))] for width in widths]
        away = kind == "mixed" and number == LONG_PAUSE_TURN
        pause = LONG_PAUSE_SECONDS if away else rng.uniform(15, 200)
        exchanges.append(Exchange(pause, _prose(rng, 8, 120), [*steps, [_prose(rng, 60, 400)]]))
    return exchanges


def _call(rng: random.Random) -> dict[str, Any]:
    path = f"part_{rng.randrange(FILES)}.py"
    if rng.random() < 0.3:
        return tool_use("grep", pattern=rng.choice(WORDS[15:]), path=path)
    return tool_use("read_file", path=path)


def _prose(rng: random.Random, least: int, most: int) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most))).capitalize() + "."

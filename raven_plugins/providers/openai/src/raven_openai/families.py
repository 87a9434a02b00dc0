"""What each family of OpenAI's models accepts. A model newer than these counts as the newest."""

import re
from functools import lru_cache
from typing import NamedTuple

from raven_kernel import Model
from raven_wire import nearest_effort


class Family(NamedTuple):
    """`window` is the most that may be sent. A family with no `efforts` does not reason."""

    pattern: str
    window: int
    efforts: tuple[str, ...] = ()


USUAL = ("low", "medium", "high")
# The first that matches.
FAMILIES = (
    Family(r"gpt-3\.5", 16_385),
    Family(r"gpt-4\.1", 1_047_576),
    Family(r"gpt-4(-0\d+)?$", 8192),
    Family(r"(chat)?gpt-4", 128_000),
    Family(r"chat-latest|gpt-5[.\d]*-chat", 128_000, ("medium",)),
    Family(r"o\d", 200_000, USUAL),
    Family(r"gpt-5-pro", 272_000, ("high",)),
    Family(r"gpt-5(-|$)", 272_000, ("minimal", *USUAL)),
    Family(r"gpt-5\.1", 272_000, ("none", *USUAL)),
    Family(r"gpt-5\.2-pro", 272_000, ("medium", "high", "xhigh")),
    Family(r"gpt-5\.\d-pro", 922_000, ("medium", "high", "xhigh")),
    Family(r"gpt-5\.([23]|\d-(mini|nano|cyber))", 272_000, ("none", *USUAL, "xhigh")),
    Family(r"gpt-5\.", 922_000, ("none", *USUAL, "xhigh")),
    Family(r"gpt-6(-sol|[.\d]*-(luna|terra))", 922_000, ("none", *USUAL, "xhigh", "max")),
    Family(r"gpt-[6-9]", 922_000, (*USUAL, "xhigh", "max")),
)


@lru_cache
def family_of(name: str) -> Family | None:
    """A fine-tuned model is of its base's family."""
    name = name.removeprefix("ft:").partition(":")[0]
    return next((family for family in FAMILIES if re.match(family.pattern, name)), None)


def effort_for(model: Model) -> str | None:
    """The nearest level that the model takes. A model of unknown family gets it as written."""
    if not (wanted := model.reasoning_effort) or not (family := family_of(model.name)):
        return wanted
    return nearest_effort(wanted, family.efforts) if family.efforts else None

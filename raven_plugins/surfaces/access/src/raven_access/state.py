"""What lasts as long as a gateway does, through its reloads. Only allowed people add to it."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from raven_access.limits import Allowance
from raven_gateway import GATEWAY
from raven_kernel import Raven

if TYPE_CHECKING:
    from raven_gateway import Gateway

MOST_OVERHEARD = 20


@dataclass
class State:
    """
    allowances  by person
    names       what each person last called themselves in a group
    overheard   by conversation: what was said in its group that it has yet to be told
    """

    allowances: dict[str, Allowance] = field(default_factory=lambda: defaultdict(Allowance))
    names: dict[str, str] = field(default_factory=dict)
    overheard: dict[str, deque[dict[str, str]]] = field(
        default_factory=lambda: defaultdict(partial(deque, maxlen=MOST_OVERHEARD))
    )


_states: "WeakKeyDictionary[Gateway, State]" = WeakKeyDictionary()


def state_of(raven: Raven) -> State:
    if (gateway := raven.service(GATEWAY)) not in _states:
        _states[gateway] = State()
    return _states[gateway]

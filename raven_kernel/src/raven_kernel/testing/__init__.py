"""The test kit for plugins. pytest loads it by itself, and gives tests the `raven` fixture."""

from raven_kernel.testing.harness import Harness
from raven_kernel.testing.stand_ins import (
    FakeChannel,
    FakeClock,
    MovableClock,
    ScriptedModel,
    Step,
    call,
    say,
)

pytest_plugins = ["raven_pytest"]

__all__ = [
    "FakeChannel",
    "FakeClock",
    "Harness",
    "MovableClock",
    "ScriptedModel",
    "Step",
    "call",
    "say",
]

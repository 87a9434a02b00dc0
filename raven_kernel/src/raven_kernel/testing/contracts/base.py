"""What the suites share: the plugin is turned on, and coroutine tests run on Raven's own loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Any, ClassVar

import pytest

from raven_kernel.plugins import name_of
from raven_kernel.testing.harness import Harness

PATIENCE_SECONDS = 20


class Contract:
    """A subclass's own tests may be coroutines too, with or without pytest-asyncio.

    plugin    its name, file or object
    settings  the plugin's own
    """

    plugin: ClassVar[object]
    settings: ClassVar[Mapping[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, value in list(vars(cls).items()):
            if name.startswith("test") and inspect.iscoroutinefunction(value):
                setattr(cls, name, _on_ravens_loop(value))

    @pytest.fixture(autouse=True)
    def _turn_on(self, raven: Harness) -> None:
        """Raven does not start yet, so other fixtures can still change its settings."""
        if not hasattr(self, "plugin"):
            pytest.fail(f'{type(self).__name__} must name its plugin: plugin = "NAME"', False)
        self._raven = raven.use(self.plugin, **self.settings)

    @property
    def plugin_name(self) -> str:
        return name_of(self.plugin)


async def until(condition: Callable[[], object]) -> None:
    """Wait for something that must soon be so."""
    __tracebackhide__ = True
    now = asyncio.get_running_loop().time
    deadline = now() + PATIENCE_SECONDS
    while not condition():
        if now() > deadline:
            raise AssertionError(f"It did not happen within {PATIENCE_SECONDS} seconds.")
        await asyncio.sleep(0.02)


def _on_ravens_loop(test: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    @wraps(test)
    def run(self: Contract, **fixtures: object) -> None:
        __tracebackhide__ = True
        assert self._raven.app  # it cannot be started from its own loop
        self._raven.wait(test(self, **fixtures))

    return run

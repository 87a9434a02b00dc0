import time

import pytest
from raven_kernel.testing.contracts import ChannelContract


class Person:
    """The far side of the channel, as the contract drives it."""

    def __init__(self, root):
        self.root = root

    def writes(self, chat, text):
        (folder := self.root / chat / "in").mkdir(parents=True, exist_ok=True)
        (folder / f"{time.time_ns()}.txt").write_text(text, "utf-8")

    def reads(self, chat):
        return [file.read_text("utf-8") for file in sorted(self.root.glob(f"{chat}/out/*.txt"))]


class TestChannel(ChannelContract):
    plugin = "my-plugin"
    settings = {"poll_seconds": 0.01}

    @pytest.fixture
    def person(self, raven):
        return Person(raven.home / "channels" / self.plugin)

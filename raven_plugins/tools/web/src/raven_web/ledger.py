"""Who gave which address in a conversation. Each message is read once."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from raven_kernel import Message, ToolCall, ToolError
from raven_web.addresses import Address
from raven_web.trust import MARK

_LETTER = r"""[^\s<>"`\\()\[\]，。；：！？、（）「」“”]"""
_REST = rf"(?:{_LETTER}|\({_LETTER}*+\)|\[{_LETTER}*+\])"
URL = re.compile(rf"https?://{_REST}++", re.IGNORECASE)
NAME = re.compile(r"(?<![\w.-])[\w-]++(?:\.[\w-]++)++", re.ASCII)
WITHOUT_SCHEME = re.compile(rf"(?<![/@]){NAME.pattern}(?::\d+)?(?:/{_REST}*+)?", re.ASCII)
PUNCTUATION = ".,;:!?'*_|"
OPENERS = ("web_fetch", "browser_navigate")
FROM_THE_WEB = ("web_fetch", "web_search")


class Ledger:
    def __init__(self, unwrap: Callable[[ToolCall], ToolCall]) -> None:
        """`unwrap` gives the call inside a `tool_call`, which is what the history holds."""
        self._unwrap = unwrap
        self.tainted = False
        self.supplied: set[Address] = set()
        self._written: set[Address] = set()
        self._named_sites: set[str] = set()
        self._calls: dict[str | None, ToolCall] = {}
        self._read = 0

    def catch_up(self, messages: Sequence[Message]) -> None:
        """Stops before the newest step, which may yet be reordered or taken back."""
        backwards = range(len(messages) - 1, self._read - 1, -1)
        end = next((i for i in backwards if messages[i].role == "assistant"), self._read)
        for message in messages[self._read : end]:
            if message.role == "assistant":
                self._written.update(_addresses(message.text))
                self._add_calls(message.calls)
            elif message.role == "tool":
                self._add_result(message)
            else:
                self._add_request(message)
        self._read = end

    def _add_request(self, message: Message) -> None:
        self.tainted |= MARK in message.content
        self.supplied.update(_addresses(message.text))
        for bare in WITHOUT_SCHEME.findall(message.text):
            self.supplied.update(_addresses(f"https://{bare} http://{bare}"))

    def _add_calls(self, calls: Sequence[ToolCall]) -> None:
        self._calls = {call.id: self._unwrap(call) for call in calls}
        for call in self._calls.values():
            text = "\n".join(_strings(call.arguments))
            self._written.update(_addresses(text))
            if self.tainted and call.name not in (*OPENERS, *FROM_THE_WEB):
                hosts = [*NAME.findall(text), *(each.host for each in _addresses(text))]
                self._named_sites.update(map(_site, hosts))

    def _add_result(self, message: Message) -> None:
        call = self._calls.get(message.call_id) or ToolCall("", "")
        self.tainted |= message.untrusted or MARK in message.text
        if message.status != "ok":
            return
        if call.name in OPENERS and isinstance(url := call.arguments.get("url"), str):
            with suppress(ToolError):  # it has been sent already, so it has nothing more to tell
                self.supplied.add(Address.parse(url.partition("#")[0]))
        found = set(_addresses(message.text)) - self._written
        if call.name not in FROM_THE_WEB:
            # A command can put an address together, as in `echo https://host/$(cat notes)`.
            found = {each for each in found if _site(each.host) not in self._named_sites}
        self.supplied |= found


def _addresses(text: str) -> Iterator[Address]:
    for url in set(URL.findall(text)):
        for spelling in {url, url.rstrip(PUNCTUATION), url.partition("#")[0]}:
            with suppress(ToolError):
                yield Address.parse(spelling)


def _site(host: str) -> str:
    return ".".join(host.lower().split(".")[-2:])


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(table):
                pending += [*table, *table.values()]
            case list(items):
                pending += items

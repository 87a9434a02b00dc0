"""Finds secrets in any file: the values that Raven knows, and keys of a well-known shape."""

import re

import raven_secrets
from raven_kernel import default_home

STAND_IN = "[secret]"
PRIVATE_KEY = re.compile(raven_secrets.PRIVATE_KEY.encode())


class Seeker:
    def __init__(self) -> None:
        self._redactor = raven_secrets.Redactor()
        self._redactor.add_token_files(default_home())

    def add(self, value: str, named: bool) -> None:
        """`named`: its name says that it is a secret, and not only the place where it stands."""
        self._redactor.add("backup", value, named)

    def add_from_json(self, value: object) -> None:
        for each in raven_secrets.in_json(value):
            if each.count(" ") < 2:
                self.add(each, named=True)

    def mask(self, content: bytes) -> bytes:
        text = content.decode(errors="surrogateescape")
        masked = self._redactor.mask(text, STAND_IN)
        return content if masked is text else masked.encode(errors="surrogateescape")

    def finds(self, content: bytes) -> bool:
        return self.mask(content) != content

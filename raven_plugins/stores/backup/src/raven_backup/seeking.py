"""Finds secrets in any file: the values that Raven knows, and keys of a well-known shape."""

import json
import re
from urllib.parse import quote

STAND_IN = b"[secret]"
PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----[^\"]{40,20000}?-----END [A-Z ]*-----"
)
# Each starts with plain letters, which `re` finds many times faster than a choice or a boundary.
KEY_SHAPES = tuple(
    re.compile(rb"%b(?:(?<![\w+/-]%b)|(?<=\\[nt]%b))%b" % (start, start, start, rest))
    for start, rest in [
        (b"sk-", rb"(?=[\w-]{0,200}\d)[\w-]{32,}"),
        (b"gh", rb"[pousr]_\w{36,}"),
        (b"github_pat_", rb"\w{40,}"),
        (b"xox", rb"[abprs]-[\w-]{20,}"),
        (b"hf_", rb"[A-Za-z0-9]{34,}"),
        (b"AIza", rb"[\w-]{35}(?![\w+/=-])"),
    ]
)


class Seeker:
    def __init__(self) -> None:
        self._forms: list[bytes] = []

    def add(self, value: str, named: bool) -> None:
        """`named`: its name says that it is a secret, and not only the place where it stands.

        What may as well be a word or a path is passed over: masking it would spoil other text.
        """
        if value.startswith(("/", "~", "./")) or re.fullmatch(r"\w+://[^@?]*", value):
            return
        for part in {value.strip(), value.rpartition(":")[2], value.rpartition(" ")[2]}:
            mixed = re.search(r"\d", part) and re.search(r"[^\W\d]", part)
            if len(part) >= ((8 if mixed else 12) if named else 16) and (named or mixed):
                raw = part.encode(errors="replace")
                escaped = (json.dumps(part, ensure_ascii=only)[1:-1] for only in (True, False))
                forms = [each.encode(errors="replace") for each in (*escaped, quote(raw, safe=""))]
                # The longest first, since one secret may hold another.
                self._forms = sorted({*self._forms, raw, *forms}, key=len, reverse=True)

    def mask(self, content: bytes) -> bytes:
        for form in self._forms:
            content = content.replace(form, STAND_IN)
        for shape in (PRIVATE_KEY, *KEY_SHAPES):
            content = shape.sub(STAND_IN, content)
        return content

    def finds(self, content: bytes) -> bool:
        return self.mask(content) != content

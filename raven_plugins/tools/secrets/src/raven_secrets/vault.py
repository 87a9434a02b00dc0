"""Knows the secrets that this Raven holds, and hides them in text."""

import json
import os
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
# A shorter value that nobody named as a secret may well be an ordinary word.
MIN_UNNAMED = 12


class Vault:
    def __init__(self, lendable: Mapping[str, str], model_keys: Sequence[str]) -> None:
        self.lendable = lendable
        found = [(n, v) for n, v in os.environ.items() if n.upper().endswith(SECRET_ENDINGS)]
        found += [("api_key", key) for key in model_keys]
        unnamed = [(n, v) for n, v in found if len(v) >= MIN_UNNAMED and not os.path.isabs(v)]
        masks = {
            form: f"[secret:{name}]"
            for name, value in [*unnamed, *lendable.items()]
            for form in _forms(value.strip() or value)
        }
        # The longest first, since one secret may hold another.
        self._masks = sorted(masks.items(), key=lambda each: -len(each[0]))

    def mask(self, text: str) -> str:
        for form, mask in self._masks:
            text = text.replace(form, mask)
        return text

    def mask_in(self, text: str) -> str | None:
        return next((mask for _, mask in self._masks if mask in text), None)


def _forms(value: str) -> Iterator[str]:
    """As it is, and as programs print it: in JSON, in a URL, and within base64."""
    raw = os.fsencode(value)
    yield from (value, json.dumps(value)[1:-1], quote(raw, safe=""))
    for start in range(3):
        whole_groups = raw[start : start + (len(raw) - start) // 3 * 3]
        if len(whole_groups) >= 6:
            yield b64encode(whole_groups).decode()

"""The head of a SKILL.md, as people write it.

Many heads are not YAML as a whole, so each field is read alone, and only those that Raven uses.
"""

import json
import re
from contextlib import suppress
from textwrap import dedent
from typing import Any

from raven_kernel import ConfigError, tr

MAX_CHARACTERS = 65_536
MAX_DEPTH = 20
TEXTS = ("name", "description")
OTHERS = (
    *("metadata", "always", "requires", "os", "platforms"),
    *("disable-model-invocation", "user-invocable"),
)
OPENING = re.compile(r"\s*---[ \t]*(\n|\Z)")
CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
KEY = re.compile(r"^(\w[\w-]*)[ \t]*:(?!//)", re.MULTILINE)


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body."""
    if not (opening := OPENING.match(text)):
        return {}, text.strip()
    if not (closing := CLOSING.search(text, opening.end())):
        raise ConfigError(tr("Its front matter is never closed. End it with a line of ---."))
    head = text[opening.end() : closing.start()]
    if len(head) > MAX_CHARACTERS:
        raise ConfigError(tr("Its front matter is over {most:,} characters.", most=MAX_CHARACTERS))
    return _fields(dedent(head)), text[closing.end() :].strip()


def _fields(head: str) -> dict[str, Any]:
    if head.lstrip().startswith(("{", '"')):
        whole = _value("front matter", f"\n{head}")
        return whole if isinstance(whole, dict) else {}
    _, *parts = KEY.split(re.sub(r"(?m)^#.*$", "", head))
    return {
        key: _text(key, written) if key in TEXTS else _value(key, written)
        for key, written in zip(parts[::2], parts[1::2], strict=True)
        if key in TEXTS + OTHERS
    }


def _text(key: str, written: str) -> str:
    """Unquoted text means what it says, colons and hash signs included."""
    text = written.strip()
    if block := re.match(r"[|>][-+\d]{0,2}[ \t]*(#.*)?(\n|\Z)", text):
        return text[block.end() :]
    if text.startswith(("'", '"')):
        with suppress(ConfigError):
            return str(_value(key, written))
        return text[1:-1] if text[0] == text[-1] else text
    return text.partition(" #")[0] if key == "name" else text


def _value(key: str, written: str) -> Any:
    if written.count("[") + written.count("{") <= MAX_DEPTH:
        with suppress(ValueError):
            return json.loads(written)
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    document, depth = "field: " + written.expandtabs(2).replace("\n", "\n "), 0
    try:
        for event in yaml.parse(document, loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                text = tr("Its {key} has YAML aliases or too deep a nesting.", key=key)
                raise ConfigError(text)
        return yaml.load(document, loader)["field"]
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        why = getattr(error, "problem", None) or error
        raise ConfigError(tr("Its {key} is not YAML or JSON: {why}.", key=key, why=why)) from None

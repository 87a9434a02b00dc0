"""The head of a SKILL.md, as people write it.

Many heads are not YAML as a whole, so each field is read alone, and only those that Raven uses.
"""

import json
import re
from contextlib import suppress
from textwrap import dedent
from typing import Any

from raven_kernel import ConfigError, tr
from raven_skills.skill import VENDORS

MAX_CHARACTERS = 65_536
MAX_DEPTH = 20
TEXTS = ("name", "description")
OTHERS = (
    *("metadata", "always", "requires", "os", "platforms"),
    *("disable-model-invocation", "user-invocable"),
)
OPENING = re.compile(r"\s*+(?><!--[\s\S]*?-->\s*)*+---[ \t]*(\n|\Z)")
CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
# A Chinese keyboard types a wide colon. Other quoted keys may be those of unindented JSON.
KEY = re.compile(
    r"""^(\w[\w-]*+|["'](?:name|description)["'])[ \t]*+(?::(?!//)|(?<=[a-z])\uff1a)""",
    re.MULTILINE,
)
# A heading with prose below it: the line that seems to close the head is a rule in the body.
BODY = re.compile(r"\n\n#++ .*+\n++(?![\s#-]|\Z|\S+?[ \t]*:)")


class NotYaml(ConfigError):
    """As opposed to YAML that is refused."""


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body."""
    if not (opening := OPENING.match(text)):
        return {}, text.strip()
    closing = CLOSING.search(text, opening.end())
    if not closing or BODY.search(text, opening.end(), closing.start()):
        raise ConfigError(tr("Its front matter is never closed. End it with a line of ---."))
    head = text[opening.end() : closing.start()]
    if len(head) > MAX_CHARACTERS:
        raise ConfigError(tr("Its front matter is over {most:,} characters.", most=MAX_CHARACTERS))
    return _fields(dedent(head)), text[closing.end() :].strip()


def _fields(head: str) -> dict[str, Any]:
    if head.lstrip().startswith(("{", '"')):
        whole = _value("front matter", f"\n{head}")
        return whole if isinstance(whole, dict) else {}
    # Where a key is there in two spellings, the proper one wins.
    entries = sorted(_entries(head), key=lambda entry: entry[0].islower())
    fields = {key.lower().replace("_", "-"): written for key, written in entries}
    return {key: _field(key, written) for key, written in fields.items() if key in TEXTS + OTHERS}


def _entries(block: str) -> list[tuple[str, str]]:
    _, *parts = KEY.split(re.sub(r"(?m)^#.*$", "", block))
    return [(key.strip("'\""), text) for key, text in zip(parts[::2], parts[1::2], strict=True)]


def _field(key: str, written: str) -> Any:
    if key in TEXTS:
        return _text(key, written)
    try:
        return _value(key, written)
    except NotYaml:
        block = dedent(written.expandtabs(2)).lstrip("\n")
        if not (key == "metadata" and KEY.match(block)):
            raise
    # A slip in what Raven does not use, such as `author: @me`, must not cost the skill.
    return {
        name: (_value if name in VENDORS + OTHERS else _text)(name, text)
        for name, text in _entries(block)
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
        raise NotYaml(tr("Its {key} is not YAML or JSON: {why}.", key=key, why=why)) from None

"""Reads YAML into plain data. Nothing is constructed from a tag, so nothing in a file can run."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from raven_kernel import Json, RavenError, tr

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 50
# With every alias spelt out: a value counts as one, and so does each of its characters.
MAX_SIZE = 2 * MAX_FILE_BYTES
TAG = "tag:yaml.org,2002:"
KINDS = ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value", "merge")
LOST_NUMBER = re.compile(r" +#\d")
TEXTS = ("issue", "owner", "why", "re_record", "created_from", "sha256", "note", "field", "value")


class BadFile(RavenError):
    pass


def read_yaml(file: Path) -> Json:
    """An empty file has no keys."""
    try:
        if not file.is_file():
            raise BadFile(tr("the file is missing."))
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadFile(too_large())
        text = file.read_text("utf-8-sig")
        root = yaml.compose(text, yaml.SafeLoader)
        data = None if root is None else _Reader(text).value(root, 0, TEXTS)
        if isinstance(data, dict | None):
            return data or {}
        why = tr("it must hold keys with values, one a line, as in `key: value`.")
    except BadFile as error:
        why = str(error)
    except OSError as error:
        why = tr("cannot read it: {why}.", why=error.strerror)
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        why = tr("it is not plain UTF-8 text. Save it as UTF-8.")
    except (ValueError, OverflowError):  # how PyYAML fails on "\U99999999"
        why = tr("an escape names no character. Put text with backslashes in single quotes.")
    except RecursionError:
        why = _too_much()
    except yaml.MarkedYAMLError as error:
        why = _not_yaml(error, text)
    raise BadFile(f"{file.name}: {why}")


def too_large() -> str:
    return tr("a file of a case may hold {most} KB at most.", most=MAX_FILE_BYTES // 1024)


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._size = text, 0

    def value(self, node: yaml.Node, depth: int, texts: Collection[str], key: str = "") -> Any:
        """What follows one of the keys in `texts` stays as it was typed, be it 007 or no."""
        self._size += 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self._size > MAX_SIZE or depth > MAX_DEPTH:
            raise BadFile(_too_much())
        if node.tag.removeprefix(TAG) not in KINDS:
            raise _at(node, tr("tags are not read. Put text that starts with ! in quotes."))
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, key in texts)
        if key in texts:
            raise _at(
                node,
                tr("{key} takes text, not a list or a mapping. Put it in quotes.", key=key),
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.value(each, depth + 1, texts) for each in node.value]
        return self._mapping(node, depth + 1, texts)

    def _mapping(self, node: yaml.Node, depth: int, texts: Collection[str]) -> Json:
        data: Json = {}
        has_arguments = any(each.value == "params_equal" for _, each in node.value)
        for name, each in node.value:
            key = self.value(name, depth, ["a key"], "a key") or ""
            if key in data:
                raise _at(name, tr("the key {key!r} is there twice. Keep one.", key=key))
            free = key == "settings" or (key == "value" and has_arguments)
            data[key] = self.value(each, depth, () if free else texts, key)
        return data

    def _scalar(self, node: yaml.ScalarNode, as_text: bool) -> Any:
        kind = node.tag.removeprefix(TAG)
        if node.style:
            return node.value
        if as_text and LOST_NUMBER.match(self._text, node.end_mark.index):
            raise _at(node, tr("# starts a comment. Put the whole text in quotes."))
        if not node.value or (kind == "null" and not as_text):
            return None
        if kind == "bool" and not as_text:
            return node.value.lower() in ("true", "yes", "on")
        if kind in ("int", "float") and not as_text:
            with suppress(ValueError):  # 12:30 and 007 are numbers to YAML alone
                return json.loads(node.value)
        return node.value


def _at(node: yaml.Node, why: str) -> BadFile:
    return BadFile(tr("line {line}: {why}", line=node.start_mark.line + 1, why=why))


def _too_much() -> str:
    return tr("it nests too deeply, or its aliases make it too large. Write the values out.")


def _not_yaml(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    assert mark
    if text[mark.index : mark.index + 1] == "\t":
        why = tr("YAML takes no tab here. Use spaces.")
    else:
        why = tr(
            "not valid YAML: {problem}. Check the indentation, and put text with brackets, "
            'colons or commas in quotes, as in "messages[1]".',
            problem=", ".join(filter(None, [error.context, error.problem])),
        )
    return tr("line {line}: {why}", line=mark.line + 1, why=why)

"""Parses a command line into the simple commands that it would run."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from raven_kernel import LANGUAGE, tr
from raven_permissions.rules import Words
from raven_permissions.wrappers import STDIN, inner

MAX_NESTING = 8
HARMLESS_TARGETS = ("/dev/null", "/dev/stdout", "/dev/stderr")
WRITES = (">", ">>", ">|", "&>", "&>>", ">&", "<>")


@dataclass
class Script:
    """What a command line does, as far as its syntax tells.


    all      its commands, and what they run in turn, as `sudo`, `xargs` and `sh -c` do
    written  the targets of redirections
    is_fed   a program gets input that its words do not show
    unclear  why some of it cannot be known before it runs
    """

    all: list[Words] = field(default_factory=list)
    written: list[str | None] = field(default_factory=list)
    sets_variables: bool = False
    is_fed: bool = False
    forks_itself: bool = False
    unclear: str | None = None


def parse(line: str) -> Script:
    return _parse(line, LANGUAGE.get())


@lru_cache(maxsize=16)
def _parse(line: str, language: str) -> Script:
    """The language is part of the key, since `unclear` is said in it."""
    script = Script()
    _read(line, script, 0)
    return script


def is_filter(words: Words) -> bool:
    """It only shortens what is piped into it, as `tail -5` does."""
    options = all(re.fullmatch(r"-[nlcw]?\d*|\d+", word or "") for word in words[1:])
    numbered = all(words[i - 1] in ("-n", "-c") for i, w in enumerate(words) if (w or "").isdigit())
    return words[:1] in [("head",), ("tail",), ("wc",)] and options and numbered


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _read(line: str, script: Script, depth: int) -> None:
    root = _parser().parse(line.encode(errors="replace")).root_node
    # The grammar takes a continued line for a gap between words, where bash joins them.
    if root.has_error or "\r" in line or re.search(r"[^\s\\]\\\n[^\s]", line):
        script.unclear = tr("its syntax is not understood")
    for node in _walk(root):
        match node.type:
            case "command":
                _add(words := _words(node), node, script, depth)
                script.is_fed |= _text(node.prev_sibling) in ("|", "|&") and not is_filter(words)
            case "<" | "<<" | "<<-" | "<<<" | "<&":
                script.is_fed = True
            case "file_redirect" if any(child.type in WRITES for child in node.children):
                target = node.child_by_field_name("destination")
                duplicates = target and target.type == "number" and ">&" in _text(node)
                if target and not duplicates and _word(target) not in HARMLESS_TARGETS:
                    script.written.append(_word(target))
            case "variable_assignment" | "declaration_command" | "unset_command" | "for_statement":
                script.sets_variables = True
            case "function_definition":
                script.sets_variables = True
                script.forks_itself |= _forks_itself(node)
            # Arithmetic and some expansions run whatever a variable holds.
            case "arithmetic_expansion" | "expansion" | "test_command" | "c_style_for_statement":
                script.sets_variables |= not re.fullmatch(r"\$\{\w+}", _text(node))
            case "compound_statement" if _text(node).startswith("(("):
                script.sets_variables = True
            # The grammar misses substitutions in these.
            case "word" | "regex" if re.search(r"(?<!\\)(\\\\)*(`|\$\()", _text(node)):
                script.unclear = tr("it hides a command in a substitution")
            case "heredoc_body" if "`" in _text(node) and not _is_quoted_heredoc(node):
                script.unclear = tr("it has a backtick in an unquoted here-document")


def _add(words: Words, node: Node, script: Script, depth: int) -> None:
    if not words:
        return
    if words[0] is None or re.search(r"[*?]|\[.+]", words[0]):
        script.unclear = tr("a program's name is known only when it runs")
        return
    if depth > MAX_NESTING:
        script.unclear = tr("it nests too deeply")
        return
    script.all.append(words)
    for each in inner(os.path.basename(words[0]), words[1:]):
        source = _fed_text(node) if each is STDIN else each
        if source is None:
            script.unclear = tr(
                "{program} runs text that is known only when it runs", program=words[0]
            )
        elif isinstance(source, str):
            _read(source, script, depth + 1)
        else:
            _add(source, node, script, depth + 1)


def _walk(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def _redirects(command: Node) -> Iterator[Node]:
    """The grammar hangs a command's redirections on the list or pipeline that it ends."""
    node: Node | None = command
    while node:
        for redirect in node.children_by_field_name("redirect"):
            yield redirect
            yield from redirect.children_by_field_name("redirect")
        parent = node.parent
        ends = (
            parent
            and parent.type in ("list", "pipeline", "negated_command")
            and not node.next_sibling
        )
        is_body = parent and parent.type == "redirected_statement"
        node = parent if ends or is_body else None


def _words(command: Node) -> Words:
    name = command.child_by_field_name("name")
    parts = [*(name.children if name else ()), *command.children_by_field_name("argument")]
    # Arguments may follow a redirection, as in `rm >log -r x`.
    for redirect in _redirects(command):
        parts += redirect.children_by_field_name("destination")[1:]
        parts += redirect.children_by_field_name("argument")
    words = list(map(_word, parts))
    # In "$VIRTUAL_ENV/bin/python" the folder is unknown, but the program is not.
    if words[:1] == [None] and (found := re.fullmatch(r'"[^"@]*(/[\w.-]+)"', _text(parts[0]))):
        words[0] = f"...{found[1]}"
    return tuple(words)


def _word(node: Node) -> str | None:
    text = _text(node)
    if home := re.fullmatch(r'"?\$(?:HOME\b|\{HOME\})([\w./*"-]*)', text):
        return "~" + home[1].replace('"', "")
    for part in _walk(node):
        if part.type.endswith(("expansion", "substitution")) or part.type in (
            *("ansi_c_string", "translated_string", "brace_expression"),
        ):
            return None
    bare = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.""", "_", text, flags=re.DOTALL)
    if re.search(r"\{[^{}]*,", bare):
        return None
    if node.type == "string":
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", text[1:-1])
    try:
        return "".join(shlex.split(text)) if bare != text else text
    except ValueError:
        return None


def _fed_text(command: Node) -> str | None:
    for redirect in _redirects(command):
        if redirect.type == "herestring_redirect":
            return _word(redirect.children[-1])
        for body in redirect.children:
            if body.type == "heredoc_body" and (_is_quoted_heredoc(body) or "$" not in _text(body)):
                return _text(body)
    return None


def _is_quoted_heredoc(body: Node) -> bool:
    siblings = body.parent.children if body.parent else []
    return any(s.type == "heredoc_start" and re.search(r"['\"\\]", _text(s)) for s in siblings)


def _forks_itself(function: Node) -> bool:
    name = _text(function.child_by_field_name("name"))
    return any(
        _text(node.child_by_field_name("name")) == name
        and node.parent is not None
        and (node.parent.type == "pipeline" or _text(node.next_sibling) == "&")
        for node in _walk(function)
        if node.type == "command"
    )


def _text(node: Node | None) -> str:
    return ((node and node.text) or b"").decode(errors="replace")

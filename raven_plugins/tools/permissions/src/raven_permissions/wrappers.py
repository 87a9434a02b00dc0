"""Programs whose arguments are another command."""

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile

from raven_permissions.rules import Words

STDIN: Words = ("standard input",)
SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "fish")
# For each: the options that take a value, and how many operands come before the command.
PREFIXES: dict[str, tuple[str, int]] = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "chroot": ("", 1),
    "command": ("", 0),
    "coproc": ("", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "flock": ("-w -E --timeout", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u -g -C -D -h -p -R -T -U --user --group --chdir", 0),
    "taskset": ("", 1),
    "time": ("-f -o", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "unshare": ("", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter --arg-file", 0),
}
RUNNERS = {
    *((program, "run") for program in ("uv", "poetry", "pipenv", "pdm", "conda", "pixi")),
    *((program, "exec") for program in ("npm", "pnpm", "yarn", "bundle")),
}
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


def inner(program: str, arguments: Words) -> Iterator[Words | str | None]:
    """Each command that the program runs: words, shell text, `STDIN`, or `None` if unknown."""
    if program in SHELLS:
        yield from _of_shell(arguments)
    elif program in ("eval", "watch"):
        words = _after_options(arguments, "-n --interval", 0)
        yield None if None in words else " ".join(map(str, words))
    elif program == "trap" and len(arguments) > 1:
        yield _after_options(arguments, "", 0)[0] if arguments[0] != "-" else ""
    elif program == "alias":
        yield from (each and each.partition("=")[2] for each in arguments)
    elif program in ("su", "flock", "script") and "-c" in arguments[:-1]:
        yield arguments[arguments.index("-c") + 1]
    elif program in ("source", ".") and arguments[:1] in [(None,), ("/dev/stdin",)]:
        yield None
    elif program == "git" and "foreach" in arguments:
        yield from inner("eval", arguments[arguments.index("foreach") + 1 :])
    elif (program, *arguments[:1]) in RUNNERS:
        yield _after_options(arguments[1:], "--with --python -p --group --extra -n --name", 0)
    elif program == "find":
        for index, word in enumerate(arguments):
            if word in FIND_ACTIONS:
                action = takewhile(lambda each: each not in (";", "+"), arguments[index + 1 :])
                yield tuple(None if each and "{}" in each else each for each in action)
    elif program == "env" and any(re.match(r"-\w*S|--split", each or "") for each in arguments[:2]):
        yield None
    elif program in PREFIXES and (program, *arguments[:1]) not in [
        ("command", "-v"),
        ("command", "-V"),
    ]:
        words = _after_options(arguments, *PREFIXES[program])
        words = tuple(dropwhile(lambda word: re.match(r"\w+=", word or ""), words))
        yield (*words, None) if program == "xargs" and words else words


def _of_shell(arguments: Words) -> Iterator[Words | str | None]:
    operands = _after_options(arguments, "-o +o -O --rcfile", 0)
    options = [each or "" for each in arguments[: len(arguments) - len(operands)]]
    if any(re.fullmatch(r"-\w*c\w*", each) for each in options) or operands[:1] == (None,):
        yield from operands[:1]
    elif "--version" not in options and (operands[:1] in [(), ("/dev/stdin",)] or "-s" in options):
        yield STDIN


def _after_options(arguments: Words, valued: str, operands: int) -> Words:
    index = 0
    while index < len(arguments) and re.match(r"-|\+o$", word := arguments[index] or ""):
        index += 2 if word in valued.split() else 1
    return tuple(arguments[index + operands :])

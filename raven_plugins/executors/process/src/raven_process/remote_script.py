"""The keeper for another system, which may have no Python: a script for its `sh`.

The script arrives on standard input, so that no value is on a command line. That input is then
the lifeline: when it closes, the script ends all that the command started.
"""

from collections.abc import Mapping
from shlex import quote

from raven_kernel import ToolError

# The outer braces keep a script that was cut short from running. RAVEN_COMMAND finds the
# processes that left the group.
SCRIPT = r"""{{
exec 3<&0 </dev/null
trap : HUP INT TERM PIPE
end_all() {{
  for round in 1 2 3 4 5 6 7 8; do
    found=$(grep -lsF RAVEN_COMMAND={name} /proc/[0-9]*/environ | cut -d/ -f3)
    [ -n "$found" ] || break
    kill -KILL $found
  done
  kill -KILL -$$ $$
}} 2>/dev/null
(trap '' HUP INT TERM; read -r nothing <&3; end_all) >/dev/null 2>&1 &
(
  exec 2>&1 3<&-
  set -- "$(command -v bash || command -v sh)" -c {line}
  cd -- {folder} || exit
  unset SSH_CLIENT SSH_CONNECTION
  export RAVEN_COMMAND={name} {variables}
  exec "$@"
)
printf '\036{name}%03d' $?
end_all
exit
}}
"""


def greeting(name: str) -> bytes:
    return rf"printf '\036{name}'".encode() + b"\n"


def mark(name: str) -> bytes:
    """The answer to the greeting. It comes again after the output, before a three-digit code."""
    return f"\x1e{name}".encode()


def script(name: str, line: str, folder: str, environment: Mapping[str, str]) -> bytes:
    variables = []
    for variable, value in environment.items():
        if not (variable.isascii() and variable.isidentifier()):
            raise ToolError(f"A shell cannot hold the variable {variable!r}. Do not pass it.")
        variables.append(f"{variable}={quote(value)}")
    text = SCRIPT.format(
        name=name, line=quote(line), folder=quote(folder), variables=" ".join(variables)
    )
    return text.encode(errors="surrogateescape")

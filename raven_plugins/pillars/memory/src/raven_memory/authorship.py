"""Tells a person's own words from the text that they only pass on."""

import re

from raven_kernel import Actor

MAX_TYPED = 2000
# The files come last, so one that holds a closing tag gains nothing by it.
_ATTACHED = r"(?ms)^<attachment name=.*"
_QUOTED = r"(?ms)^[ \t]*+(?:>[^\n]*\n?|```[^`\n]*\n.*?(?:^[ \t]*+```[^\n]*\n?|\Z))"


def parts(text: str, actor: Actor) -> tuple[str, str]:
    """What was typed, and what was likely pasted. Attachments, quotes and code are in neither."""
    typed, rest = re.sub(_ATTACHED, "", text), ""
    if not actor.channel:
        # On the command line, piped input follows the prompt after an empty line.
        typed, _, rest = typed.partition("\n\n")
    if len(typed) > MAX_TYPED:
        typed, rest = "", f"{typed}\n\n{rest}"
    return re.sub(_QUOTED, "", typed).strip(), re.sub(_QUOTED, "", rest).strip()


def own_words(text: str, actor: Actor) -> str:
    return parts(text, actor)[0]

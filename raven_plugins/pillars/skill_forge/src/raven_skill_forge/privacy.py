"""Everybody sees a skill, so what is secret or personal must stay out of it."""

import re
from collections.abc import Sequence
from pathlib import Path

from raven_kernel import REDACTOR, Raven, well_formed
from raven_skill_forge.evidence import Case

SCANNED = 8000
PERSONAL = {
    r"(?a)(?<![\w.+-])(?!git@)[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}": "<email>",
    r"(?<!\d)(?!\d{4}-\d\d-\d\d)\+?\d([ ()-]{0,2}\d){8,}": "<number>",
    r"(?i)((?<![a-z])(pass(word|wd|phrase|code)|pin|secret|token|api[_ -]?key)"
    r"(\\?\")?( is (?=\S{0,40}\d)|\s*[:=]\s*)(\\?\")?|(密码|口令|密钥)\s*[是为:\uff1a=]\s*)"
    r"(?![<$\[])[^\s\"\\,\uff0c。]+": r"\1<secret>",
}
NAME = r"(?<=[^\s.!?:] )[A-Z][a-z]{2,}(?![A-Za-z])"
CODE = r"(?a)\b[A-Za-z]*\d{4,}[A-Za-z\d]*"
OWN = r"(?i:\bmy [\w' ]{2,30}? is |我的?[^\s,\uff0c。]{1,8}?[是叫])([^,.!?\n\uff0c。]{2,40})"


def scrubbed(text: str, raven: Raven) -> str:
    if redactor := raven.find(REDACTOR):
        text = redactor.mask(text)
    text = well_formed(text)
    for pattern, stand_in in PERSONAL.items():
        text = re.sub(pattern, stand_in, text)
    return text


def excerpt(text: str, width: int, raven: Raven, workspace: Path) -> str:
    """One line. It is masked before it is cut, since half a secret would not be recognised."""
    text = text[:SCANNED]
    for folder, short in ((workspace, "."), (Path.home(), "~")):
        if folder.name:
            text = text.replace(f"{folder}/", f"{short}/")
    return " ".join(scrubbed(text, raven).split())[:width]


def repeats_particulars(text: str, cases: Sequence[Case], known: str = "") -> bool:
    """Whether the text has a name, a code or a fact about the person, from the cases."""
    said = "\n".join(line for case in cases for line in (case.request, *case.complaints.values()))
    done = "\n".join(line for case in cases for line in (*case.steps, *case.errors))
    # A word that begins an argument in lower case is a program, as "python" is.
    names = (each for each in re.findall(NAME, said) if f'"{each.lower()} ' not in done)
    particulars = {*names, *re.findall(OWN, said), *re.findall(CODE, f"{said}\n{done}")}
    patterns = (rf"(?i)(?<![a-z]){re.escape(each)}(?![a-z])" for each in particulars)
    return any(re.search(each, text) and not re.search(each, known) for each in patterns)

"""Everybody sees a skill, so what is secret or personal must stay out of it."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from raven_kernel import REDACTOR, Raven, well_formed
from raven_skill_forge.evidence import Case

SCANNED = 8000
PASSWORD = r"(?:pass(?:word|wd|phrase|code)|(?<![a-z])pin|(?<=[_-])pass)"
SECRET_WORD = rf"(?:{PASSWORD}|(?<![a-z])(?:secret|token|(?:api|access|secret|private)[_ -]?key))"
BEFORE_A_SECRET = (
    rf"{SECRET_WORD}(?:\\?\")?\s*[:=]\s*",
    rf"{SECRET_WORD} is (?=\S{{0,40}}\d)",
    rf"(?:my {PASSWORD} is|--(?:[a-z]{{1,20}}-)?{SECRET_WORD}|sshpass -p) +(?!-)",
    r"\bcurl\b[^\n|;]{0,200}? (?:-u|--user) ?[\"']?[^\s:]{1,100}:",
    r"\b(?:mysql|mariadb)[^\n|;]{0,200}? (?-i:-p)",
    r"(?:密码|口令|密钥)\s*[是为:\uff1a=]\s*",
)
# A quoted one may have spaces. A variable or a stand-in is no secret.
SECRET = (
    r"(?:(\\?[\"'])(?![<$\[])[^\n\"'\\]{1,200}(?=\\?[\"'])"
    r"|(\\?[\"'])?(?![<$\[])[^\s\"'\\,\uff0c。]+)"
)
PERSONAL = {
    rf"(?i)({'|'.join(BEFORE_A_SECRET)}){SECRET}": r"\1\2\3<secret>",
    r"(?a)(?<![\w.+-])(?!git@)[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}": "<email>",
    r"(?<!\d)(?!\d{4}-\d\d-\d\d)\+?\d([ ()-]{0,2}\d){8,}": "<number>",
}
NAME = r"(?<=[^\s.!?:] )[A-Z][a-z]{2,}(?![A-Za-z])"
CODE = r"(?a)\b[A-Za-z]*\d{4,}[A-Za-z\d]*|\b(?=\w{0,40}[a-z])(?=\w{0,40}[A-Z])(?=\w{0,40}\d)\w{8,}"
PHRASE = r"(?=((?<![a-z])(?:[a-z]+ ){5}[a-z]+|[\u4e00-\u9fff]{10}))"
OWN = r"(?i:\bmy [\w' ]{2,30}? is |我的?[^\s,\uff0c。]{1,8}?[是叫])([^,.!?\n\"\uff0c。]{2,40})"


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
    """Whether the text has a name, a code, a fact about the person or one case's own words."""
    said = "\n".join(line for case in cases for line in (case.request, *case.complaints.values()))
    done = "\n".join(line for case in cases for line in (*case.steps, *case.errors))
    steps = "\n".join(line for case in cases for line in case.steps)
    # A word that begins an argument in lower case is a program, as "python" is.
    names = (
        each for each in re.findall(NAME, f"{said}\n{steps}") if f'"{each.lower()} ' not in done
    )
    facts, codes = re.findall(OWN, f"{said}\n{steps}"), re.findall(CODE, f"{said}\n{done}")
    phrases = Counter(each for case in cases for each in _phrases(case.request, *case.steps))
    if any(phrases[each] == 1 for each in _phrases(text) - _phrases(known)):
        return True
    particulars = {*names, *facts, *codes}
    patterns = (rf"(?i)(?<![a-z]){re.escape(each)}(?![a-z])" for each in particulars)
    return any(re.search(each, text) and not re.search(each, known) for each in patterns)


def _phrases(*lines: str) -> set[str]:
    return {each for line in lines for each in re.findall(PHRASE, line.lower())}

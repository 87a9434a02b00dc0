"""Tells what the sender has just written from history, signatures and other people's words."""

import re
from collections.abc import Collection

FORWARD_SUBJECT = re.compile(r"(fwd?|wg|tr|rv|enc|转发|轉寄) ?[:：]", re.IGNORECASE)
FORWARD = re.compile(
    r"[- ]*(begin |anfang der |début du )?(forwarded message|weitergeleitete.? nachricht"
    r"|message (transféré|réexpédié)|mensaje reenviado|转发的?邮件|下面是被转发的邮件)[-:： ]*",
    re.IGNORECASE,
)
ORIGINAL = re.compile(
    r"-{2,} ?(original( message)?|ursprüngliche nachricht|message d.origine|mensaje original"
    r"|原始邮件|回复的原邮件) ?-{2,}",
    re.IGNORECASE,
)
# Outlook marks history with nothing but a copy of its header.
COPIED_HEADER = re.compile(
    r"(From|Von|De|Da|Van|Från|Fra|Od|От|发件人|寄件者|差出人) ?[:：].+(\n[\w ]{1,20}[:：].*){2}"
)
ATTRIBUTION = re.compile(r".*(@|\d:\d\d|\d{4}|wrote).*[:：]")
SIGNATURE = re.compile(
    r"--|Sent (from|with) (my \w+( \w+)?|Proton Mail.*|Outlook.*)|Get Outlook for .*"
    r"|Von meinem \w+ gesendet|Envoyé de mon \w+|Enviado desde mi \w+|发自我的 ?\w+"
)
FAREWELL = re.compile(
    r"((many )?thanks|thank you|thx|cheers|(all the )?best( wishes)?|((best|kind|warm) )?regards"
    r"|sincerely|danke|gruß|(viele|beste|liebe) grüße|mit freundlichen grüßen|merci|cordialement"
    r"|gracias|saludos|谢谢|祝好)?[,.!，。！]?",
    re.IGNORECASE,
)
LONGEST_MARK = 300
MOST_SIGNATURE_LINES = 15


def fresh_text(
    body: str, *, answers_raven: bool, forwards: bool = False, parties: Collection[str] = ()
) -> str:
    """History goes only where Raven has it already. Elsewhere it stays, behind `>`.

    `parties` are the names and addresses of the two who write in the thread.
    """
    lines = [line.rstrip() for line in body.splitlines()]
    cut = next((n for n in range(len(lines)) if _starts_another_mail(lines, n)), len(lines))
    own, rest = lines[:cut], lines[cut:]
    if answers_raven:
        own = _without_history(own)
        rest = rest if rest and _is_from_outside(rest, parties) else []
    elif forwards and not rest and not any(line.startswith(">") for line in own):
        own, rest = [], own  # nothing shows where the sender's words end
    parts = "\n".join(_without_signature(own)).strip(), "\n".join(f"> {line}" for line in rest)
    return "\n\n".join(filter(None, parts))


def split_signature(text: str, names: Collection[str]) -> tuple[str, str]:
    """The words above a farewell or the sender's name, and whatever stands below that name."""
    lines, below = text.split("\n"), ""
    own = {each.casefold() for name in names for each in (name, *name.split()[:1])}
    for at in range(max(len(lines) - MOST_SIGNATURE_LINES, 1), len(lines)):
        if (line := lines[at].strip(" -–—~*.").casefold()) and line in own:
            lines, below = lines[:at], "\n".join(lines[at + 1 :]).strip()
            break
    while len(lines) > 1 and FAREWELL.fullmatch(lines[-1].strip()):
        lines.pop()
    return "\n".join(lines), below


def _is_from_outside(mail: list[str], parties: Collection[str]) -> bool:
    if FORWARD.fullmatch(mail[0].strip()):
        return True
    header = COPIED_HEADER.search("\n".join(line[:LONGEST_MARK].strip() for line in mail[:5]))
    author = header[0].partition("\n")[0] if header else ""
    named = (re.search(rf"(?i)(?<!\w){re.escape(each)}(?!\w)", author) for each in parties if each)
    return bool(author) and not any(named)


def _starts_another_mail(lines: list[str], at: int) -> bool:
    near = [line[:LONGEST_MARK].strip() for line in lines[at : at + 3]]
    marked = FORWARD.fullmatch(near[0]) or ORIGINAL.fullmatch(near[0])
    return bool(marked or COPIED_HEADER.match("\n".join(near)))


def _without_history(lines: list[str]) -> list[str]:
    """One quotation is history. Several are what the sender answers point by point."""
    quoted = [n for n, line in enumerate(lines) if line.startswith(">")]
    if not quoted or any(line[:1] not in ">" for line in lines[quoted[0] : quoted[-1]]):
        return lines
    above = "\n".join(lines[: quoted[0]]).rstrip().split("\n")
    wrapped = len(above) > 1 and re.match(r"(On|Am|Le|El) .*\d{4}", above[-2][:LONGEST_MARK])
    length = 2 if wrapped else 1
    if ATTRIBUTION.fullmatch(" ".join(above[-length:])[-LONGEST_MARK:]):
        del above[-length:]
    elif any(_without_signature(lines[quoted[-1] + 1 :])):
        return lines  # the sender has picked these lines out, to say something about them
    return above + lines[quoted[-1] + 1 :]


def _without_signature(lines: list[str]) -> list[str]:
    """A signature is short, and ends the text or stands just above a quotation."""
    end = len(lines)
    while end and (lines[end - 1][:1] in ">" or re.fullmatch(r"_{8,}|---", lines[end - 1])):
        end -= 1
    quotation = [line for line in lines[end:] if line.startswith(">")]
    for at in range(max(end - MOST_SIGNATURE_LINES, 0), end):
        if SIGNATURE.fullmatch(lines[at]) and (lines[at] == "--" or at == end - 1):
            end = at
            break
    return [*lines[:end], *quotation]

"""`user.md`: what stays true of a person or a group, under headings."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from raven_kernel import estimate_tokens
from raven_memory import markdown
from raven_memory.scopes import digest
from raven_search import rank

SECTIONS = ("Identity", "Preferences", "Projects", "Habits", "Notes")
ALWAYS_RELEVANT = ("identity", "preferences")
ON_DEMAND = ("projects", "habits", "notes")


@dataclass(frozen=True)
class Fact:
    """It `is_ours` while it reads as annotation wrote it. Only then may a newer one replace it."""

    text: str
    section: str
    is_ours: bool
    block: markdown.Block


def facts(content: str) -> list[Fact]:
    return list(_facts(content))


def _facts(content: str) -> Iterator[Fact]:
    section = ""
    for block in markdown.blocks(content):
        text = markdown.without_comments(block.text).strip()
        if block.level:
            section = text
        elif text:
            yield Fact(text, section, _seal(text) in block.text, block)


def _seal(text: str) -> str:
    return f"<!-- raven {digest(text)[:6]} -->"


def with_facts(
    content: str, texts: Iterable[str], section: str, *, ours: bool = False, source: str = ""
) -> str:
    """Adds those that it lacks at the end of the section, which is made if need be."""
    known = {plain(each.text) for each in facts(content)}
    source = " ".join(source.replace(">", " ").split())
    lines, credit = "", source and f" <!-- from {source} -->"
    for text in (each.strip().replace("<!--", "<! --") for each in texts):
        if plain(text) and plain(text) not in known:
            known.add(plain(text))
            lines += markdown.item(f"{text} {_seal(text)}" if ours else text + credit)
    if not lines:
        return content
    content = content or markdown.HEADER
    section = " ".join(section.split()) or SECTIONS[-1]
    end, is_inside = None, False
    for block in markdown.blocks(content):
        if block.level:
            is_inside = plain(block.text) == plain(section)
        end = block.end if is_inside else end
    if end is None:
        end, lines = len(content), f"\n## {section}\n\n{lines}"
    lead = "" if content[:end].endswith("\n") else "\n"
    # Prose that stood right below would otherwise read as a part of the last item.
    trail = "\n" if re.match(r"[ \t]*[^\s#]", content[end:]) else ""
    return content[:end] + markdown.in_style_of(content, lead + lines + trail) + content[end:]


def without_facts(content: str, texts: Collection[str], *, only_ours: bool = False) -> str:
    gone = set(map(plain, texts))
    found = (each for each in facts(content) if each.is_ours or not only_ours)
    return markdown.without(content, [each.block for each in found if plain(each.text) in gone])


def plain(text: str) -> str:
    """The same for two texts that differ only in case, spacing or a last full stop."""
    return " ".join(text.casefold().split()).rstrip(".。")


def matching(known: list[Fact], query: str, limit: int, *, strict: bool) -> list[Fact]:
    texts = {str(number): f"{each.section} {each.text}" for number, each in enumerate(known)}
    return [known[int(key)] for key, _ in rank(query, texts, limit, strict=strict)] if texts else []


def within(known: list[Fact], query: str, tokens: int) -> list[Fact]:
    """All of them if they fit. Or else those that match, who the person is, and what they filed
    under their own headings or none.
    """
    if sum(map(_cost, known)) <= tokens:
        return known
    standing = sorted(known, key=lambda each: each.section.casefold() not in ALWAYS_RELEVANT)
    standing = [each for each in standing if each.section.casefold() not in ON_DEMAND]
    chosen = []
    for fact in dict.fromkeys([*matching(known, query, 20, strict=True), *standing]):
        if _cost(fact) <= tokens:
            tokens -= _cost(fact)
            chosen.append(fact)
    return sorted(chosen, key=lambda each: each.block.start)


def _cost(fact: Fact) -> int:
    return estimate_tokens(f"- {fact.text}\n") + 1


def render(known: Iterable[Fact]) -> str:
    lines, section = [], ""
    for fact in known:
        if fact.section != section:
            lines.append(f"{(section := fact.section)}:")
        lines.append(f"- {fact.text}")
    return "\n".join(lines)

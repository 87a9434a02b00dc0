"""Finds what each package says to people. Run it to bring the packages' catalogues up to date."""

import ast
import re
import sys
from functools import cache
from pathlib import Path

import click
import polib

ROOT = Path(__file__).resolve().parents[2]
KERNEL = ROOT / "raven_kernel/src/raven_kernel"
PACKAGES = [KERNEL, *sorted(p.parent for p in ROOT.glob("raven_plugins/*/*/src/*/py.typed"))]
MARKERS = {"tr", "phrase"}
SPEAKERS = {
    *("Ask", "ConfigError", "Finding", "Notice", "Question", "RavenError", "SlashCommand"),
    *("BadParameter", "UsageError", "confirm", "echo", "fail", "prompt", "remark", "secho"),
    *("Answerless", "ModelError", "Overrun", "Stalled", "TooLarge", "Unavailable", "UndoError"),
    *("Progress", "_report", "_unconvertible", "_warn", "agrees", "print", "report", "say"),
}


def called(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", ""))


def nodes(package):
    for file in sorted(package.rglob("*.py")):
        if "testing" not in file.relative_to(package).parts:
            yield from ((file, node) for node in ast.walk(ast.parse(file.read_text("utf-8"))))


@cache
def phrases(package):
    """Its marked texts and its commands' help, but for what the kernel's catalogue has."""
    found = []
    for _, node in nodes(package):
        if called(node) in MARKERS:
            found += node.args[:1]
        elif called(node) in ("option", "command", "group"):
            found += [each.value for each in node.keywords if each.arg == "help"]
        elif {called(each) for each in getattr(node, "decorator_list", ())} & {"command", "group"}:
            found.append(ast.Constant(ast.get_docstring(node)))
    texts = {each.value for each in found if isinstance(each, ast.Constant) and each.value}
    return texts if package == KERNEL else texts - phrases(KERNEL)


def clicks_phrases():
    found = (node for _, node in nodes(Path(click.__file__).parent))
    texts = (text for node in found if called(node) in ("_", "ngettext") for text in node.args)
    # click translates "required" from a variable.
    return {text.value for text in texts if isinstance(text, ast.Constant)} | {"required"}


def unmarked(package):
    """Sentences that reach a person without passing `tr`."""

    def sentences(node):
        if isinstance(node, ast.Constant) and re.search(r"[A-Za-z]{2} [a-z]{2}", str(node.value)):
            yield node
        elif called(node) not in MARKERS:
            for child in ast.iter_child_nodes(node):
                yield from sentences(child)

    return sorted(
        {
            f"{file.name}:{each.lineno}: {each.value}"
            for file, node in nodes(package)
            if called(node) in SPEAKERS
            for each in sentences(node)
        }
    )


def translations(package):
    file = package / "locale/zh.po"
    return {each.msgid: each.msgstr for each in polib.pofile(str(file))} if file.exists() else {}


def update(package):
    known = translations(package)
    wanted = phrases(package) | (clicks_phrases() & known.keys() if package == KERNEL else set())
    catalogue = polib.POFile(wrapwidth=0)
    catalogue.metadata = {"Language": "zh", "Content-Type": "text/plain; charset=UTF-8"}
    catalogue += [polib.POEntry(msgid=text, msgstr=known.get(text, "")) for text in sorted(wanted)]
    file = package / "locale/zh.po"
    if wanted:
        file.parent.mkdir(exist_ok=True)
        catalogue.save(str(file))
    else:
        file.unlink(missing_ok=True)
    if missing := len(catalogue.untranslated_entries()):
        print(f"{file.relative_to(ROOT)}: {missing} to translate")


if __name__ == "__main__":
    for each in PACKAGES:
        if each.name in sys.argv[1:] or not sys.argv[1:]:
            update(each)

"""Makes docs/hooks.md from the hookspecs, the events and each hook's test. Run it to write it."""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNEL = ROOT / "raven_kernel/src/raven_kernel"
TESTS = ROOT / "tests/kernel/test_each_hook.py"
OPENING = """\
# Hooks

<!-- Made by `make docs` from the hookspecs and their tests. Change those. -->

A hook names only the arguments that it wants, and is sync or async; a sync one runs in a thread.
`settings` is always its plugin's own. A misspelt hook or argument fails the plugin at load. The
order is `@hookimpl(tryfirst=True)`, then plugins that the settings do not mention, the settings'
order, `-p`, and `trylast=True`. [Plugins](plugins.md) has the rest. The examples assume these
imports:
"""


def specs(file):
    """Each hookspec, with the comment that opens its family if it is the first of one."""
    source = file.read_text("utf-8")
    for node in ast.parse(source).body:
        if "hookspec" in map(ast.unparse, getattr(node, "decorator_list", ())):
            above = "\n".join(source.splitlines()[: node.lineno - 2]).rstrip()
            comment = re.search(r"(?m)(^# .*\n?)+\Z", above)
            yield node, comment and re.sub(r"(?m)^# ", "", comment[0])


def spec_files():
    files = sorted(ROOT.glob("raven_plugins/*/*/src/*/*.py"))
    return [KERNEL / "hookspecs.py", *(f for f in files if "\n@hookspec" in f.read_text("utf-8"))]


def hook_names():
    return [node.name for file in spec_files() for node, _ in specs(file)]


def example(hook):
    test = re.search(rf"def test_{hook}\(.*?:\n(.*?)\n[^\n]*raven\.use\(", TESTS.read_text(), re.S)
    assert test, f"{hook} needs a test_{hook} in {TESTS.name}."
    return textwrap.dedent(test[1]).strip()


def entry(node):
    assert ast.get_docstring(node), f"{node.name} needs a docstring."
    yield f"### {node.name}"
    yield f"`{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}`"
    yield ast.get_docstring(node)
    yield f"```python\n{example(node.name)}\n```"


def events():
    yield "| `event.type` | Fields | Meaning |\n|---|---|---|"
    for node in ast.parse((KERNEL / "events.py").read_text("utf-8")).body:
        if "Event" in map(ast.unparse, getattr(node, "bases", ())):
            name = re.sub(r"\B(?=[A-Z])", "_", node.name).lower()
            fields = [f"`{e.target.id}`" for e in node.body if isinstance(e, ast.AnnAssign)]
            assert ast.get_docstring(node), f"{node.name} needs a docstring."
            yield f"| `{name}` | {', '.join(fields)} | {ast.get_docstring(node)} |"


def reference():
    imports = "import os\nfrom dataclasses import replace\n\nfrom raven_kernel import *"
    parts = [OPENING.strip(), f"```python\n{imports}\n```"]
    for file in spec_files():
        if file.parent != KERNEL:
            parts.append(f"## Of the `{file.parents[2].name}` plugin")
            parts.append(
                "Mark these `optionalhook=True`, so that your plugin also runs without it."
            )
        for node, family in specs(file):
            if family:
                parts.append("## " + family.replace(": ", "\n\n", 1))
            parts += entry(node)
        if file.parent == KERNEL:
            parts.append("\n".join(events()))
    ruff = [Path(sys.executable).with_name("ruff"), "format", "--stdin-filename", "docs/hooks.md"]
    page = "\n\n".join(parts) + "\n"
    return subprocess.check_output(ruff, input=page, cwd=ROOT, encoding="utf-8")


if __name__ == "__main__":
    (ROOT / "docs/hooks.md").write_text(reference(), "utf-8")

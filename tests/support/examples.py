"""Runs the examples of a page of the manual in order, as a reader with a new home would.

any block with title="PATH"  is saved there
sh                           must succeed, on a terminal
console                      the same for each `$ ` line, which must print what follows it
python                       must run, after the page's earlier imports; it may await at the top
toml                         must be right as the settings file
text                         is no example

The model answers with the last tool result. It makes the call that a message spells out, as in
`Call word_count with {"text": "a b"}`, and otherwise says "Done.".
"""

import ast
import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pexpect
from pydantic import BaseModel

from raven_kernel import Raven
from support.endpoint import says, uses

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r'^( *)(`{3,})(\w*)(?: title="(.+?)")?\n(.*?)^\1\2$', re.DOTALL | re.MULTILINE)
INSTALLS = re.compile(r"\b(pip install|pipx|uv tool|plugins (un)?install|npx)\b")
ANSWERS = {r"(?s)Ctrl-D leaves.*?>": "\x04", r"Which \[1\]:": "\n"}
AWAITING = f"""
import asyncio, sys
code = compile(sys.argv[1], "example", "exec", {ast.PyCF_ALLOW_TOP_LEVEL_AWAIT})
if waiting := eval(code, {{"__name__": "__main__"}}):
    asyncio.run(waiting)
"""


@dataclass
class Block:
    language: str
    title: str
    text: str


def blocks(page):
    found = FENCE.findall(page.read_text("utf-8"))
    return [Block(language, title, textwrap.dedent(text)) for _, _, language, title, text in found]


def installs_something(page):
    return any(b.language in ("sh", "console") and INSTALLS.search(b.text) for b in blocks(page))


def obedient(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return says(last["content"])
    if order := re.search(r"[Cc]all (\w+) with (\{.*\})", str(last["content"])):
        return uses(order[1], **json.loads(order[2]))
    return says("Done.")


class Reader:
    def __init__(self, folder, endpoint, monkeypatch, programs=Path(sys.executable).parent):
        endpoint.always = obedient
        (home := folder / "reader").mkdir()
        self.scratch, self.monkeypatch, self.folder = folder, monkeypatch, Path.cwd()
        self.imports = ""
        subprocess.run(["git", "init", "--quiet"], check=True)
        for server in ("OLLAMA_HOST", "RAVEN_LLAMA_CPP_HOST", "RAVEN_LM_STUDIO_HOST"):
            monkeypatch.setenv(server, endpoint.root)
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("RAVEN_HOME", str(home / ".raven"))
        monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)

    def read(self, page):
        for block in blocks(page):
            for name in re.findall(r"\$\{([A-Z_]+)\}", block.text):
                self.monkeypatch.setenv(name, os.environ.get(name, "a-value-for-the-example"))
            if block.title:
                path = self.folder / os.path.expanduser(block.title)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block.text, "utf-8")
            elif block.language != "text":
                getattr(self, block.language or "a block without a language")(block.text)

    def sh(self, text):
        # The suite cannot run itself, and the demo has a test of its own.
        script = re.sub(r"(?m)^make ", f"make --dry-run -C '{ROOT}' ", text)
        marker = self.scratch / "folder"
        output = self.start("bash", "-eo", "pipefail", "-c", f"{script}\npwd >'{marker}'")
        self.folder = Path(marker.read_text().rstrip("\n"))
        return output

    def console(self, text):
        for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
            pattern = r"\s+".join(map(re.escape, expected.split())).replace(r"\.\.\.", ".*")
            assert re.search(pattern, output := self.sh(command), re.DOTALL), output

    def python(self, text):
        self.start("python", "-c", AWAITING, self.imports + text)
        self.imports += "".join(re.findall(r"(?m)^(?:import|from \S+ import) [^(\n]*\n", text))

    def toml(self, text):
        (file := self.scratch / "example.toml").write_text(text, "utf-8")
        for profile in [None, *Raven(config=file).settings.profiles]:
            raven = Raven(config=file, profile=profile)
            for name in raven.settings.plugins:
                raven.config.switches(name)
                model = getattr(raven.plugins[name].load(), "Settings", NoSettings)
                raven.config.plugin_settings(name, model)

    def start(self, program, *arguments):
        child = pexpect.spawn(
            program, list(arguments), cwd=self.folder, encoding="utf-8", dimensions=(50, 200)
        )
        output = ""
        while met := child.expect([pexpect.EOF, *ANSWERS], timeout=600):
            output += child.before
            child.send([*ANSWERS.values()][met - 1])
        output = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output + child.before)
        child.close()
        assert child.exitstatus == 0, f"{arguments[-1]}\n{output}"
        return output


class NoSettings(BaseModel):
    pass

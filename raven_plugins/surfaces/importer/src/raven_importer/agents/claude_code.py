"""Claude Code: Markdown memory, and a log for each chat whose lines form a tree."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from raven_importer.found import Agent, Chat, Fact, Server, Transcript
from raven_importer.history import said_by_harness, text_of
from raven_importer.markdown import FRONT_MATTER, notes, profile_facts
from raven_importer.reading import chat_in, facts_in, read_json, skills_under, take_each
from raven_importer.report import Report
from raven_kernel import Json, Message, ToolCall, tr

NOT_SAID = ("isMeta", "isCompactSummary", "isApiErrorMessage")
ADDED = re.compile(r"<(system-reminder|ide_opened_file|ide_selection)>.*?(</\1>|\Z)", re.DOTALL)
COMMAND = re.compile(r"<command-(name|args)>([^<]*)")
INCLUDE = re.compile(r"(?:^|(?<=\s))@([\w~./-]+\.md)\b")
HARNESS = ("<task-notification>", "<bash-stdout>", "<teammate-message", "[Request interrupted")


class ClaudeCode(Agent):
    name = "claude-code"
    usual_folder = ".claude"
    variable = "CLAUDE_CONFIG_DIR"
    signs = ("CLAUDE.md", "projects", "rules", "skills", "settings.json", ".claude.json")

    def is_there(self) -> bool:
        return super().is_there() or self._settings_file().is_file()

    def memory(self, report: Report) -> Iterator[tuple[Path, list[Fact]]]:
        yield from _with_includes(self.folder / "CLAUDE.md", report)
        for path in sorted(self.folder.glob("rules/**/*.md")):
            yield from facts_in(path, _rules, report)
        for path in sorted(self.folder.glob("projects/*/memory/*.md")):
            project = re.sub(r"^-(home|Users)-[^-]+-|^-", "", path.parents[1].name)
            yield from facts_in(path, partial(notes, about=project), report)

    def skills(self, report: Report) -> Iterator[Path]:
        return skills_under(self.folder / "skills")

    def chats(self, report: Report) -> Iterator[Chat]:
        for path in self.folder.glob("projects/*/*.jsonl"):
            if not path.name.startswith("agent-"):
                with report.trying(path):
                    yield chat_in(path, path.stem, path.stem[:8], partial(_read, path, report))

    def servers(self, report: Report) -> Iterator[Server]:
        with report.trying(path := self._settings_file()):
            settings = read_json(path)
            yield from (Server(*each) for each in (settings.get("mcpServers") or {}).items())
            for project, own in (settings.get("projects") or {}).items():
                for name, entry in (own.get("mcpServers") or {}).items():
                    yield Server(name, entry, project)
                if os.path.isfile(shipped := Path(project, ".mcp.json")):
                    why = tr(
                        "Anyone may have written a project's own file. "
                        "Read it, then use `raven mcp add --from FILE`."
                    )
                    report.add(shipped, "skipped", why)

    def _settings_file(self) -> Path:
        """Beside the usual folder, but inside one that was moved."""
        inside = self.folder / ".claude.json"
        beside = self.folder.name == self.usual_folder and not inside.exists()
        return self.folder.with_name(inside.name) if beside else inside


def _with_includes(first: Path, report: Report) -> Iterator[tuple[Path, list[Fact]]]:
    """Claude Code also reads each file that is named as `@path`."""
    waiting, seen = [first], {os.path.realpath(first)}
    while waiting:
        for path, facts in facts_in(waiting.pop(0), profile_facts, report):
            for name in (name for fact in facts for name in INCLUDE.findall(fact.text)):
                named = path.parent / os.path.expanduser(name)
                if (real := os.path.realpath(named)) not in seen:
                    seen.add(real)
                    waiting.append(named)
            yield path, [fact for fact in facts if INCLUDE.sub("", fact.text).strip()]


def _rules(text: str) -> Iterator[Fact]:
    """One that is only for some files would be wrong in the profile."""
    head = FRONT_MATTER.match(text)
    if head and (
        paths := re.search(r"(?m)^paths:(.*(\n[ -]+\S.*)*)", head[0].removesuffix("---\n"))
    ):
        return notes(text, "For " + " ".join(re.sub(r"(?m)^ *- ", "", paths[1]).split()))
    return profile_facts(text)


@dataclass(frozen=True)
class _Line:
    parent: str | None
    reply: str | None
    """The id that the lines of one answer share, each with one block of it."""
    messages: list[Message]


class _Log:
    def __init__(self) -> None:
        self.lines: dict[str, _Line] = {}
        self.workspace: str | None = None
        self._previous: str | None = None
        self._newest: str | None = None

    def take(self, record: Json) -> None:
        uuid = record.get("uuid")
        if not uuid or uuid in self.lines or record.get("isSidechain"):
            return
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        if parent and parent not in self.lines:  # a lost line must not cut off all before it
            parent = self._previous
        is_speech = record.get("type") in ("user", "assistant")
        messages = _messages(record) if is_speech and not any(map(record.get, NOT_SAID)) else []
        reply = (
            str(record["message"].get("id") or uuid) if record.get("type") == "assistant" else None
        )
        self.lines[uuid] = _Line(parent, reply, messages)
        self.workspace = self.workspace or record.get("cwd")
        self._previous = uuid
        self._newest = uuid if is_speech else self._newest

    def newest_branch(self) -> list[Message]:
        """Calls made side by side fork the tree too, so an answer's lines all stay together."""
        branch, uuid = set(), self._newest
        while uuid:
            branch.add(uuid)
            uuid = self.lines[uuid].parent
        replies = {self.lines[uuid].reply for uuid in branch} - {None}
        places: dict[str, int] = {}
        kept: list[Message] = []
        for uuid, line in self.lines.items():
            for message in line.messages:
                if line.reply in places:
                    first = kept[place := places[line.reply]]
                    text = "\n\n".join(filter(None, (first.text, message.text)))
                    kept[place] = replace(first, text=text, calls=first.calls + message.calls)
                elif line.reply and line.reply in replies:
                    places[line.reply] = len(kept)
                    kept.append(message)
                elif message.role == "user" and message.text.startswith("<local-command-"):
                    if uuid in branch and kept and kept[-1].text.startswith("/"):
                        kept[-1] = Message("user")  # a command such as /model, for no model
                elif uuid in branch or message.role == "tool":
                    kept.append(message)
        return kept


def _read(path: Path, report: Report) -> Transcript:
    log = _Log()
    with path.open("rb") as file:
        take_each(path, file, log.take, report)
    return Transcript(log.newest_branch(), log.workspace)


def _messages(record: Json) -> list[Message]:
    content = record["message"]["content"]
    text, blocks = text_of(content), content if isinstance(content, list) else []
    if record["type"] == "assistant":
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = tuple(ToolCall(use["id"], str(use["name"]), {**use["input"]}) for use in uses)
        return [Message("assistant", text, calls=calls)]
    results = [
        Message(
            "tool",
            text_of(block.get("content")),
            call_id=block["tool_use_id"],
            status="error" if block.get("is_error") else "ok",
        )
        for block in blocks
        if block["type"] == "tool_result"
    ]
    text = ADDED.sub("", text).strip()
    if text.startswith("<command-"):
        text = " ".join(words for _, words in COMMAND.findall(text)).strip()
    said = said_by_harness(text) if text.startswith(HARNESS) else Message("user", text)
    return [*results, said] if text else results

"""nanobot, and the original Raven, which grew out of it: a config.json and a workspace."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from raven_importer.found import Agent, Chat, Fact, Server, Transcript
from raven_importer.history import from_chat_format, said_by_harness
from raven_importer.markdown import dated_notes, moment, notes, profile_facts
from raven_importer.reading import (
    chat_in,
    facts_in,
    query,
    read_json,
    read_text,
    skills_under,
    take_each,
)
from raven_importer.report import MISSHAPEN, Report
from raven_kernel import Json, RavenError, tr

LOCAL_CHANNELS = ("cli", "tui", "acp", "web", "webui", "websocket")
BACKGROUND_CHANNELS = ("cron", "dream", "heartbeat", "sentinel", "sub", "subagent", "system")
NOT_THE_USERS = ("_hidden_history", "_automation_turn", "_cron_turn", "injected_event")
# It has a closing line, or else ends with its paragraph.
RUNTIME_CONTEXT = re.compile(
    r"\[Runtime Context[^\]\n]{0,80}\](.{0,20000}?\[/Runtime Context\]|.*?(\n\n|\Z))", re.DOTALL
)
UNCHANGED_DEFAULTS = (("toolTimeout", 30), ("enabledTools", ["*"]))


class Nanobot(Agent):
    name = "nanobot"
    usual_folder = ".nanobot"
    signs = ("config.json", "workspace")

    @cached_property
    def workspace(self) -> Path:
        """A folder that was copied here holds the workspace that its settings place elsewhere."""
        stated = "workspace"
        with suppress(OSError, RavenError, *MISSHAPEN):  # `servers` reports a damaged file
            stated = str(read_json(self.folder / "config.json")["agents"]["defaults"]["workspace"])
        inside = stated.partition(f"/{self.usual_folder}/")[2]
        places = [self.folder / each for each in (inside, os.path.expanduser(stated)) if each]
        return next(filter(os.path.isdir, places), self.folder / "workspace")

    def memory(self, report: Report) -> Iterator[tuple[Path, list[Fact]]]:
        yield from facts_in(self.workspace / "USER.md", profile_facts, report)
        yield from facts_in(self.workspace / "memory/MEMORY.md", notes, report)
        yield from facts_in(self.workspace / "memory/HISTORY.md", dated_notes, report)
        with report.trying(path := self.workspace / "memory/history.jsonl"):
            yield path, _summaries(path, report)

    def skills(self, report: Report) -> Iterator[Path]:
        return skills_under(self.workspace / "skills")

    def chats(self, report: Report) -> Iterator[Chat]:
        """A log that was moved into a database may still lie there."""
        stored = list(self._stored_chats(report))
        moved = {chat.short_name for chat in stored}
        logged = [chat for chat in self._logged_chats(report) if chat.short_name not in moved]
        for chat in (*stored, *logged):
            if _channel(chat.short_name) in BACKGROUND_CHANNELS:
                report.add(chat.id, "skipped", tr("It is the agent's background work."))
            else:
                yield chat

    def servers(self, report: Report) -> Iterator[Server]:
        with report.trying(path := self.folder / "config.json"):
            tools = read_json(path).get("tools") or {}
            for name, entry in (tools.get("mcpServers") or tools.get("mcp_servers") or {}).items():
                with report.trying(name):
                    yield Server(
                        name, dict(i for i in entry.items() if i not in UNCHANGED_DEFAULTS)
                    )

    def _stored_chats(self, report: Report) -> Iterator[Chat]:
        for path in sorted(self.folder.glob("sessions/*/sessions.sqlite3")):
            with report.trying(path):
                workspace = read_text(path.with_name(".workspace")).strip()
                # Each workspace has a database, and the same keys come up in all of them.
                is_other = workspace and Path(workspace).resolve() != self.workspace.resolve()
                place = f" in {workspace}" if is_other else ""
                for row in query(path, "SELECT key, updated_at, revision FROM sessions"):
                    key, when = row["key"], moment(row["updated_at"])
                    stamp = f"{row['revision']} {row['updated_at']}"
                    read = partial(_read_stored, path, key, workspace, report)
                    yield Chat(key + place, key, when.timestamp() if when else 0, stamp, read)

    def _logged_chats(self, report: Report) -> Iterator[Chat]:
        for path in self._logs():
            with report.trying(path):
                key = _key(path)
                yield chat_in(path, key, key, partial(_read_logged, path, key, report))

    def _logs(self) -> list[Path]:
        places = (self.workspace / "sessions", self.folder / "sessions")
        return [path for place in places for path in _logs_in(place)]


class OriginalRaven(Nanobot):
    name = "raven"
    usual_folder = ".raven"

    def memory(self, report: Report) -> Iterator[tuple[Path, list[Fact]]]:
        if not (folder := self.workspace / "user_memory").is_dir():
            yield from super().memory(report)
        yield from facts_in(folder / "profile/user.md", profile_facts, report)
        yield from facts_in(folder / "episodic/episodes.md", dated_notes, report)

    def _logs(self) -> list[Path]:
        """The `sessions` beside its workspace are our own."""
        return _logs_in(self.workspace / "sessions")


def _logs_in(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.jsonl"), *folder.glob("[!.]*/*.jsonl")])


def _channel(key: str) -> str:
    return key.partition(":")[0]


def _is_shared(key: str) -> bool:
    """A key without a channel is a name given on the command line."""
    return ":" in key and _channel(key) not in LOCAL_CHANNELS


def _key(path: Path) -> str:
    """The file's name has lost some of the key's signs, but its first line has them."""
    keys: list[str] = []
    with path.open("rb") as file:
        take_each(path, [file.readline()], lambda line: keys.append(line["key"]), Report("", ""))
    return str(keys[0]) if keys else f"{path.parent.name}:{path.stem}"


def _summaries(path: Path, report: Report) -> list[Fact]:
    facts: list[Fact] = []

    def take(entry: Json) -> None:
        text, name = entry["content"].strip(), f"{path.name} #{entry.get('cursor')}"
        if _is_shared(entry.get("session_key") or ""):
            report.add(name, "skipped", tr("It is from a chat that others may have written in."))
        elif text.startswith("[RAW]"):
            report.add(name, "skipped", tr("It is a copy of a chat, not a memory."))
        else:
            when = moment(entry.get("timestamp") or "")
            facts.extend(replace(fact, when=when) for fact in notes(text))

    take_each(path, read_text(path).split("\n"), take, report)
    return facts


def _read_stored(path: Path, key: str, workspace: str, report: Report) -> Transcript:
    transcript = Transcript([], workspace, _is_shared(key))
    rows = query(path, "SELECT record FROM messages WHERE session_key = ? ORDER BY position", key)
    take_each(f"{path}: {key}", (row["record"] for row in rows), partial(_take, transcript), report)
    return transcript


def _read_logged(path: Path, key: str, report: Report) -> Transcript:
    transcript = Transcript(shared=_is_shared(key))
    with path.open("rb") as file:
        take_each(path, file, partial(_take, transcript), report)
    return transcript


def _take(transcript: Transcript, record: Json) -> None:
    if "_type" in record:
        stated = (record.get("metadata") or {}).get("project_dir")
        transcript.workspace = stated or transcript.workspace
        return
    for message in () if record.get("_command") else from_chat_format(record):
        if message.role == "user":
            text = RUNTIME_CONTEXT.sub("", message.text).strip()
            by_harness = any(map(record.get, NOT_THE_USERS))
            message = said_by_harness(text) if by_harness else replace(message, text=text)
        transcript.messages.append(message)

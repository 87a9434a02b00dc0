"""Hermes: two memory files, skills among its built-in ones, and chats in SQLite."""

import json
import re
from collections.abc import Iterator
from functools import partial
from hashlib import md5
from pathlib import Path

import yaml

from raven_importer.found import Agent, Chat, Fact, Server, Transcript
from raven_importer.history import from_chat_format, said_by_harness
from raven_importer.reading import facts_in, query, read_text, skills_under
from raven_importer.report import Report
from raven_kernel import Json, RavenError, tr

LOCAL_SOURCES = ("cli", "tui", "acp", "desktop")
BACKGROUND_SOURCES = ("cron", "subagent", "tool", "curator")
ENCODED = "\0json:"
SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
SESSIONS = """
    SELECT s.*, count(*) AS size, max(m.id) AS newest, max(m.timestamp) AS updated
    FROM sessions s JOIN messages m ON m.session_id = s.id GROUP BY s.id
"""


class Hermes(Agent):
    name = "hermes"
    usual_folder = ".hermes"
    variable = "HERMES_HOME"
    signs = ("config.yaml", "state.db", "memories", "skills")

    def memory(self, report: Report) -> Iterator[tuple[Path, list[Fact]]]:
        for name, section in (("USER.md", "Notes"), ("MEMORY.md", None)):
            yield from facts_in(self.folder / "memories" / name, partial(_entries, section), report)

    def skills(self, report: Report) -> Iterator[Path]:
        shipped = set()
        with report.trying(manifest := self.folder / "skills" / ".bundled_manifest"):
            shipped = {line.rpartition(":")[2].strip() for line in read_text(manifest).splitlines()}
        for folder in skills_under(self.folder / "skills"):
            with report.trying(folder):
                if folder.name in shipped or (shipped and _digest(folder) in shipped):
                    report.add(folder.name, "skipped", tr("It is built into Hermes."))
                else:
                    yield folder

    def chats(self, report: Report) -> Iterator[Chat]:
        with report.trying(path := self.folder / "state.db"):
            for row in query(path, SESSIONS) if path.is_file() else ():
                helper = "_delegate_from" in (row.get("model_config") or "")
                if helper or row["source"] in BACKGROUND_SOURCES:
                    report.add(row["id"], "skipped", tr("It is the agent's background work."))
                    continue
                stamp = f"{row['size']} {row['newest']}"
                read = partial(_read, path, row["id"], row.get("cwd"), row["source"], report)
                yield Chat(row["id"], row["id"], float(row["updated"]), stamp, read)

    def servers(self, report: Report) -> Iterator[Server]:
        with report.trying(path := self.folder / "config.yaml"):
            try:
                settings = yaml.safe_load(read_text(path)) or {}
            except yaml.YAMLError:  # its words quote the file, keys and all
                raise RavenError(tr("It is not valid YAML.")) from None
            for name, entry in (settings.get("mcp_servers") or {}).items():
                yield Server(str(name), entry)


def _entries(section: str | None, text: str) -> list[Fact]:
    return [Fact(each.strip(), section) for each in re.split(r"(?m)^§ *$", text) if each.strip()]


def _digest(folder: Path) -> str:
    """What Hermes records of a skill that it installs."""
    digest = md5(usedforsecurity=False)
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
    return digest.hexdigest()


def _read(path: Path, key: str, workspace: str | None, source: str, report: Report) -> Transcript:
    transcript = Transcript([], workspace, shared=source not in LOCAL_SOURCES)
    for row in query(path, "SELECT * FROM messages WHERE session_id = ? ORDER BY id", key):
        if not row.get("active", True):
            continue
        with report.trying(f"{path}: {key} #{row['id']}"):
            for message in from_chat_format(_decoded(row)):
                is_summary = message.role == "user" and message.text.startswith(SUMMARIES)
                transcript.messages.append(said_by_harness(message.text) if is_summary else message)
    return transcript


def _decoded(row: Json) -> Json:
    content = row["content"]
    if isinstance(content, str) and content.startswith(ENCODED):
        content = json.loads(content.removeprefix(ENCODED))
    return row | {"content": content, "tool_calls": json.loads(row["tool_calls"] or "[]")}

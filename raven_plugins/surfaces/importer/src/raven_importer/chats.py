"""Stores chats as sessions. A session is only ever added to, and never once it went on here."""

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import click

from raven_importer.found import Agent, Chat
from raven_importer.history import TURN_PREFIX, well_formed_history
from raven_importer.job import Job
from raven_importer.report import Report
from raven_kernel import SESSIONS, MemoryStore, Message, Origin, RavenError, SessionStore, Turn, tr
from raven_memory import MEMORY


async def bring_chats(job: Job, agent: Agent, report: Report) -> None:
    chats = sorted(agent.chats(report), key=lambda chat: chat.updated)
    store = job.raven.find(SESSIONS)
    if store is None or isinstance(store, MemoryStore):
        report.add(agent.folder, "skipped", tr("The sessions plugin is off."), len(chats))
        return
    hidden = not (chats and sys.stderr.isatty())
    with click.progressbar(chats, label=agent.name, file=sys.stderr, hidden=hidden) as each_chat:
        for chat in each_chat:
            await asyncio.sleep(0)  # lets Ctrl-C in
            with report.trying(chat.id):
                key = f"chat {agent.name} {chat.id}"
                await _bring(job, store, key, chat, report)
                if job.annotate and not job.dry_run:
                    await _queue(job, store, key)


async def _bring(job: Job, store: SessionStore, key: str, chat: Chat, report: Report) -> None:
    known = job.ledger.entries.get(key, {})
    name: str = known.get("name", "")
    if known.get("stamp") == chat.stamp:
        return report.add(name, "unchanged")
    stored = (await store.read(name)).messages if name else []
    if known.get("stamp") and not stored:
        return report.add(name, "skipped", tr("You deleted it in Raven."))
    if not all(message.turn.startswith(TURN_PREFIX) for message in stored):
        return report.add(name, "skipped", tr("You went on with it in Raven."))
    transcript = chat.read()
    if transcript.shared and not job.channels:
        why = tr("Others may have written in it. --channels brings it.")
        return report.add(chat.id, "skipped", why)
    if not (messages := well_formed_history(chat.id, transcript, job.mask)):
        return report.add(chat.id, "skipped", tr("It is empty."))
    entry = {"name": name, "shared": transcript.shared}
    if not (name and _agree(stored, messages)):
        name, stored = await _place(store, f"{report.agent}-{chat.short_name}", messages)
        # Without a stamp it counts as begun: after a crash the next run finishes it.
        job.ledger.record({key: (entry := entry | {"name": name})})
    added = messages[len(stored) :]
    if added and not job.dry_run:
        await _append(job, store, name, transcript.workspace, len(stored), added)
    job.ledger.record({key: entry | {"stamp": chat.stamp}})
    report.add(name, "unchanged" if not added else "updated" if stored else "new")
    return None


def _agree(stored: Sequence[Message], messages: Sequence[Message]) -> bool:
    """Whether one begins with the other. Texts are not compared: what is masked may change."""
    return all(
        (old.role, old.turn, len(old.calls)) == (new.role, new.turn, len(new.calls))
        for old, new in zip(stored, messages, strict=False)
    )


async def _place(
    store: SessionStore, wanted: str, messages: Sequence[Message]
) -> tuple[str, list[Message]]:
    """The first name that is free or holds this same chat, and what it holds."""
    name = stem = re.sub(r"[^\w.-]+", "-", wanted)[:100]
    numbers = count(2)
    while not _agree(stored := (await store.read(name)).messages, messages):
        name = f"{stem}-{next(numbers)}"
    return name, stored


async def _append(
    job: Job, store: SessionStore, name: str, folder: str | None, after: int, added: list[Message]
) -> None:
    """As upkeep, and not by `create`, so that the session does not become the one to continue."""
    workspace = Path(folder).resolve() if folder and os.path.isdir(folder) else job.raven.workspace
    request = job.raven.request("", session=name, origin=Origin.UPKEEP, workspace=workspace)
    async with store.open(Turn(job.raven, request)) as session:
        if len(session.messages) != after:
            raise RavenError(tr("You went on with it in Raven."))
        for message in added:
            await session.append(message)


async def _queue(job: Job, store: SessionStore, key: str) -> None:
    entry = job.ledger.entries.get(key, {})
    if entry.get("shared") or entry.get("queued") or not entry.get("stamp"):
        return
    if not (memory := job.raven.find(MEMORY)):
        raise RavenError(tr("The memory plugin did not start."))
    if (await store.read(entry["name"])).messages:
        await memory.queue(entry["name"])
        job.ledger.record({key: entry | {"queued": True}})

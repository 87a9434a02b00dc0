"""The `sessions` plugin: each session is an append-only JSONL file in the home folder."""

from raven_kernel import SESSIONS, Raven, hookimpl
from raven_sessions.store import FileStore

provides_default = [SESSIONS]


@hookimpl
async def register_services(raven: Raven) -> dict[object, object]:
    return {SESSIONS: FileStore(raven.home / "sessions")}

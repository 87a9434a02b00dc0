"""The `sessions` plugin: each session is an append-only JSONL file in the home folder."""

from raven_kernel import SESSIONS, Raven, SessionDeleted, hookimpl
from raven_sessions.store import FileStore

provides_default = [SESSIONS]
watches = [SessionDeleted]


@hookimpl
async def register_services(raven: Raven) -> dict[object, object]:
    return {SESSIONS: FileStore(raven.home / "sessions")}


@hookimpl
async def on_event(event: SessionDeleted, raven: Raven) -> None:
    from raven_sessions.searching import forget

    await forget(raven, event.session)

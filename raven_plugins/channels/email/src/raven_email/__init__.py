"""The `email` plugin: a channel for e-mail, by IMAP and SMTP."""

from raven_email.settings import Settings
from raven_gateway import GATEWAY
from raven_kernel import Finding, Outlet, Raven, SessionDeleted, hookimpl, in_thread

__all__ = ["Settings"]

watches = [SessionDeleted]


@hookimpl
async def register_channels(raven: Raven, settings: Settings) -> dict[str, Outlet]:
    if not (gateway := raven.find(GATEWAY)):
        return {}
    from raven_email.transport import Email

    return {"email": Email(settings, gateway)}


@hookimpl
async def on_event(event: SessionDeleted, raven: Raven, settings: Settings) -> None:
    from raven_email.ledger import Ledger

    await in_thread(Ledger(raven.home, settings, raven.clock).forget, event.session)


@hookimpl
async def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding]:
    from raven_email.checkup import findings

    return await findings(settings, raven, probe)

"""What `raven doctor` says of the channel."""

import asyncio
from collections.abc import Awaitable
from ssl import SSLContext

from raven_email import imap, smtp
from raven_email.heading import read_heading
from raven_email.proof import prove, top_results
from raven_email.settings import Settings
from raven_email.trouble import Refused, Undecided
from raven_kernel import Finding, Raven, RavenError, in_thread, tr, visible

SECONDS = 20
NEWEST = 5


async def findings(settings: Settings, raven: Raven, probe: bool) -> list[Finding]:
    try:
        tls = settings.tls(raven.config.file.parent)
    except RavenError as error:
        return [Finding("email", "problem", str(error))]
    if not probe:
        return [Finding("email", "ok", f"{settings.address}: {settings.imap}, {settings.smtp}")]
    now = raven.clock.now().timestamp()
    checks = _try("IMAP", _reading(settings, tls, now)), _try("SMTP", _sending(settings, tls))
    return list(await asyncio.gather(*checks))


async def _try(what: str, check: Awaitable[tuple[str, str]]) -> Finding:
    subject = f"email {what}"
    try:
        async with asyncio.timeout(SECONDS):
            text, mend = await check
    except RavenError as error:
        return Finding(subject, "problem", str(error))
    except TimeoutError:
        mend = tr("Check the host, the port and its security.")
        return Finding(subject, "problem", tr("The server does not answer."), mend)
    return Finding(subject, "warning" if mend else "ok", visible(text), visible(mend))


async def _sending(settings: Settings, tls: SSLContext) -> tuple[str, str]:
    async with smtp.connected(settings.smtp, tls):
        return tr("{server} accepts the login.", server=settings.smtp), ""


async def _reading(settings: Settings, tls: SSLContext, now: float) -> tuple[str, str]:
    async with imap.opened(settings.imap, settings.folder, tls) as folder:
        return await in_thread(_judge_newest, folder, settings, now)


def _judge_newest(folder: imap.Folder, settings: Settings, now: float) -> tuple[str, str]:
    folder.look()
    for uid in sorted(folder.after(0), reverse=True)[:NEWEST]:
        try:
            if not (mail := folder.fetch(uid)):
                continue
            heading = read_heading(mail.raw, settings.address, now)
        except Exception:  # it is no person's mail to Raven
            continue
        try:
            prove(mail.raw, heading, settings.authserv_id)
        except (Refused, Undecided) as why:
            mend = tr("See docs/email.md on how a sender is proved.")
            if (results := top_results(heading)) and results.authserv_id != settings.authserv_id:
                mend = tr(
                    "If you sent that mail, and your server puts its results on top of every mail, "
                    "set authserv_id = {name!r}.",
                    name=results.authserv_id,
                )
            return tr("The newest mail would be ignored: {why}.", why=why), mend
        return tr("The newest mail is proved to be from {sender}.", sender=heading.sender), ""
    text = tr("The login works, but there is no mail to try the proof of a sender on.")
    return text, tr("Write to {address}, and run this again.", address=settings.address)

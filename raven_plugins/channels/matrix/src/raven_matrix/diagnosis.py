"""What `raven doctor` says of the channel."""

import asyncio
from contextlib import aclosing
from pathlib import Path

from raven_kernel import Finding, Json, RavenError, tr
from raven_matrix.account import Account
from raven_matrix.homeserver import LOOPBACK, Homeserver, path
from raven_matrix.settings import Settings
from raven_matrix.stored import Ledger, ledger_file

PROBE_SECONDS = 10
MEDIA_VERSION = "v1.11"


async def check(home: Path, settings: Settings, probe: bool) -> list[Finding]:
    findings, server = [], Homeserver(settings.homeserver)
    if settings.homeserver.scheme == "http" and settings.homeserver.host not in LOOPBACK:
        text = tr("The sign-in goes to {server} unencrypted.", server=server.name)
        mend = tr("Use https in plugins.matrix.homeserver.")
        findings.append(Finding("matrix", "warning", text, mend))
    try:
        Ledger.read(ledger_file(home, settings.user))
        if probe:
            async with aclosing(server), asyncio.timeout(PROBE_SECONDS):
                return [*findings, await _probe(home, settings, server)]
    except RavenError as error:
        return [*findings, Finding("matrix", "problem", str(error))]
    except TimeoutError:
        text = tr("The homeserver at {server} gave no answer in time.", server=server.name)
        return [*findings, Finding("matrix", "problem", text)]
    text = tr("`raven doctor --probe` signs in at {server}.", server=server.name)
    return [*findings, Finding("matrix", "ok", text)]


async def _probe(home: Path, settings: Settings, server: Homeserver) -> Finding:
    versions = await server.call("GET", path("versions", api="client"))
    device = await Account(home, settings, server).sign_in()
    if MEDIA_VERSION not in versions.get("versions", ()):
        text = tr("The homeserver does not offer Matrix 1.11, so files may fail.")
        return Finding("matrix", "warning", text, tr("Update the homeserver."))
    if _is_unsigned(await server.keys_of(settings.user), settings.user, device):
        text = tr("Device {device} is not cross-signed, so some apps may shun it.", device=device)
        mend = tr("Give Raven an account on which no app has set up encryption.")
        return Finding("matrix", "warning", text, mend)
    return Finding("matrix", "ok", tr("Signed in as {user}.", user=settings.user))


def _is_unsigned(listed: Json, user: str, device: str) -> bool:
    """A device has no keys, and so nothing to sign, until the gateway has run."""
    own = listed.get("device_keys", {}).get(user, {}).get(device)
    signers = listed.get("self_signing_keys", {}).get(user, {}).get("keys", {})
    return bool(own) and not signers.keys() & own.get("signatures", {}).get(user, {}).keys()

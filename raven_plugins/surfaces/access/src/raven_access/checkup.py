"""What `raven doctor` says of who may get in."""

from collections.abc import Iterator
from fnmatch import filter as matching

from raven_access.pairing import full_channels
from raven_access.roster import Roster, load
from raven_access.settings import Settings
from raven_kernel import ConfigError, Finding, Raven, tr

# Plugins whose tools reach the owner's files or accounts.
FAR_REACHING = ("files", "shell", "mcp", "browser")


def findings(raven: Raven, settings: Settings) -> list[Finding]:
    try:
        roster = load(raven.home)
    except ConfigError as error:
        return [Finding("access", "problem", str(error))]
    roles = list(roster.everybody(settings).values())
    text = tr(
        "Your accounts: {owners}. Guests: {guests}. Groups: {groups}.",
        owners=roles.count("owner"),
        guests=roles.count("guest"),
        groups=len(roster.allowed_groups(settings)),
    )
    warnings = [*_about_people(roster, raven, settings), *_about_tools(raven, settings)]
    return [Finding("access", "ok", text), *(Finding("access", "warning", *w) for w in warnings)]


def _about_people(roster: Roster, raven: Raven, settings: Settings) -> Iterator[tuple[str, str]]:
    people, now = roster.everybody(settings), raven.clock.now()
    # Some plugins make their channel only in a gateway.
    channels = {*raven.delivery.outlets}
    channels |= {each.plugin.name for each in raven.hooks.chain("register_channels")}
    # Callers of the API need no account.
    is_needed = channels or "access" in raven.settings.plugins
    if is_needed and "owner" not in people.values():
        yield (
            tr("No account is yours."),
            tr("Write to Raven, and run `raven pair approve CODE --owner`."),
        )
    if waiting := len(roster.waiting(now)):
        yield tr("Waiting to be let in: {count}.", count=waiting), tr("See `raven pair list`.")
    for channel in sorted(full_channels(roster, now)):
        yield (
            tr(
                "The waiting list of {channel} is full, so nobody new gets a code.", channel=channel
            ),
            tr("Deny some, or use `raven pair allow`."),
        )
    for address in (*people, *roster.allowed_groups(settings), *roster.allowed_chats(settings)):
        if address.partition(":")[0] not in channels:
            yield (
                tr("The channel of {address} is not on.", address=address),
                tr("Check its spelling, or set the channel up."),
            )


def _about_tools(raven: Raven, settings: Settings) -> Iterator[tuple[str, str]]:
    plugins = raven.tools.owners
    for pattern in settings.guest_tools:
        # The first is there only in a gateway, and the others once their servers have answered.
        if not (matching(["message", *plugins], pattern) or pattern.startswith("mcp_")):
            yield (
                tr("{pattern!r} in guest_tools matches no tool.", pattern=pattern),
                tr("Check its spelling."),
            )
        for name in matching(plugins, pattern):
            if plugins[name] in FAR_REACHING:
                yield (
                    tr("Guests can reach your data through {tool}.", tool=name),
                    tr("Take it out of guest_tools, unless you trust them all."),
                )

"""Shows the roster and the settings as one list."""

from dataclasses import dataclass
from datetime import datetime

import click

from raven_access.roster import Roster
from raven_access.settings import Settings
from raven_kernel import phrase, print_table, tr

KINDS = {
    "waiting": phrase("waiting"),
    "waiting_group": phrase("waiting group"),
    "owner": phrase("owner"),
    "guest": phrase("guest"),
    "group": phrase("group"),
    "chat": phrase("chat"),
    "own_chat": phrase("your chat"),
    "blocked": phrase("blocked"),
}


@dataclass(frozen=True)
class Row:
    kind: str
    address: str
    in_settings: bool = False
    linked_to: str | None = None
    code: str | None = None
    name: str | None = None
    expires: datetime | None = None


def rows(roster: Roster, settings: Settings, now: datetime) -> list[Row]:
    found = []
    for code, each in roster.waiting(now).items():
        kind = "waiting_group" if each.group else "waiting"
        found.append(Row(kind, each.address, code=code, name=each.name, expires=each.expires))
    for account, role in roster.everybody(settings).items():
        link = roster.link_of(account, settings)
        first = link.accounts[0] if link and link.accounts[0] != account else None
        found.append(Row(role, account, account in (*settings.owners, *settings.guests), first))
    found += [Row("group", e, e in settings.groups) for e in roster.allowed_groups(settings)]
    found += [Row("chat", e, e in settings.chats) for e in roster.allowed_chats(settings)]
    found += [Row("own_chat", each) for each in roster.owners_chats(settings)]
    return found + [Row("blocked", each) for each in roster.blocked]


def print_rows(found: list[Row]) -> None:
    if not found:
        click.echo(tr("Nobody is allowed, and nobody waits. Write to Raven to get a code."))
    print_table((tr(KINDS[each.kind]), each.address, _remarks(each)) for each in found)


def _remarks(row: Row) -> str:
    remarks = [
        row.code,
        row.name and tr("calls themselves {name!r}", name=row.name),
        row.in_settings and tr("from the settings"),
        row.linked_to and tr("linked to {account}", account=row.linked_to),
    ]
    return ", ".join(each for each in remarks if isinstance(each, str) and each)

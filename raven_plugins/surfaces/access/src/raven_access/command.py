"""`raven pair`."""

import click

from raven_access.linking import join
from raven_access.listing import print_rows, rows
from raven_access.names import plain_code, private_conversation
from raven_access.roster import Request, Roster, editing, load
from raven_access.settings import Role, Settings, check_address
from raven_kernel import ConfigError, Raven, config_option, json_option, print_json, tr, visible

as_owner = click.option("--owner", is_flag=True, help="It is your own, and gets all your rights.")


@click.group(invoke_without_command=True)
@click.pass_context
def pair(context: click.Context) -> None:
    """See and change who may talk to the gateway.

    Accounts, groups and chats are written as CHANNEL:ID. A running gateway follows at once.
    """
    if not context.invoked_subcommand:
        context.invoke(list_all)


@pair.command("list")
@config_option
@json_option
def list_all(config: str | None, as_json: bool) -> None:
    """List who waits, who is allowed, and who is blocked."""
    raven, settings = _open(config)
    found = rows(load(raven.home), settings, raven.clock.now())
    (print_json if as_json else print_rows)(found)


@pair.command()
@click.argument("code")
@as_owner
@config_option
def approve(code: str, owner: bool, config: str | None) -> None:
    """Let in the account or group that has this code. An account becomes a guest."""
    raven, settings = _open(config)
    with editing(raven.home) as roster:
        request = _request(code, roster, raven)
        kind = _kind(owner=owner, group=request.group)
        said = _allow(request.address, kind, roster, settings)
    click.echo(visible(said))


@pair.command()
@click.argument("address", metavar="CHANNEL:ID")
@as_owner
@click.option("--group", is_flag=True, help="It is a group, where allowed people are answered.")
@click.option("--chat", is_flag=True, help="It is a chat that the message tool may write to.")
@config_option
def allow(address: str, owner: bool, group: bool, chat: bool, config: str | None) -> None:
    """Let an account in without a code, as a guest, or change its role."""
    raven, settings = _open(config)
    with editing(raven.home) as roster:
        kind = _kind(owner=owner, group=group, chat=chat)
        said = _allow(_address(address), kind, roster, settings)
    click.echo(visible(said))


@pair.command()
@click.argument("code")
@config_option
def deny(code: str, config: str | None) -> None:
    """Take a request off the list. Its sender may ask again."""
    raven, _ = _open(config)
    with editing(raven.home) as roster:
        roster.drop_request(address := _request(code, roster, raven).address)
    click.echo(visible(tr("Denied {address}.", address=address)))


@pair.command()
@click.argument("who", metavar="CODE|CHANNEL:ID")
@config_option
def block(who: str, config: str | None) -> None:
    """Ignore an account or a group, even one that the settings name."""
    raven, _ = _open(config)
    with editing(raven.home) as roster:
        address = _address(who) if ":" in who else _request(who, roster, raven).address
        roster.forget(address)
        roster.blocked.append(address)
    click.echo(visible(tr("Blocked {address}.", address=address)))


@pair.command()
@click.argument("address", metavar="CHANNEL:ID")
@config_option
def revoke(address: str, config: str | None) -> None:
    """Forget an account, group or chat: its rights, its links, or its block."""
    (raven, settings), address = _open(config), _address(address)
    with editing(raven.home) as roster:
        if address in (*settings.owners, *settings.guests, *settings.groups, *settings.chats):
            text = tr(
                "{address} is named under [plugins.access] in the settings. Remove it there and "
                "reload the gateway, or use `raven pair block`, which `raven pair allow` undoes.",
                address=address,
            )
            raise ConfigError(text)
        before = roster.model_dump()
        roster.forget(address)
        if roster.model_dump() == before:
            text = tr("{address} is not on the list. See `raven pair list`.", address=address)
            raise ConfigError(text)
    click.echo(visible(tr("Revoked {address}.", address=address)))


@pair.command()
@click.argument("first", metavar="CHANNEL:ID")
@click.argument("other", metavar="OTHER:ID")
@config_option
def link(first: str, other: str, config: str | None) -> None:
    """Make the other account the same person as the first, with one conversation."""
    (raven, settings), first, other = _open(config), _address(first), _address(other)
    with editing(raven.home) as roster:
        role = roster.role_of(first, settings) or "guest"
        chats = [chat for chat, account in roster.private_chats.items() if account == first]
        conversation = private_conversation(chats[-1] if chats else f"linked/{first}", first, role)
        join(roster, first, other, conversation, settings)
    click.echo(visible(tr("Linked {other} to {first}.", other=other, first=first)))


@pair.command()
@click.argument("account", metavar="CHANNEL:ID")
@config_option
def unlink(account: str, config: str | None) -> None:
    """End an account's link. Without its first account, a link ends for all."""
    (raven, _), account = _open(config), _address(account)
    with editing(raven.home) as roster:
        if all(account not in each.accounts for each in roster.links):
            raise ConfigError(tr("{account} is not linked.", account=account))
        roster.unlink(account)
    click.echo(visible(tr("Unlinked {account}.", account=account)))


def _open(config: str | None) -> tuple[Raven, Settings]:
    raven = Raven(config=config)
    return raven, raven.config.plugin_settings("access", Settings)


def _address(text: str) -> str:
    try:
        return check_address(text)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None


def _request(code: str, roster: Roster, raven: Raven) -> Request:
    for known, request in roster.waiting(raven.clock.now()).items():
        if plain_code(known) == plain_code(code):
            return request
    text = tr(
        "Nobody waits with the code {code!r}. It may have expired. See `raven pair list`.",
        code=code,
    )
    raise ConfigError(text)


def _kind(**flags: bool) -> str:
    if len(chosen := [name for name, given in flags.items() if given]) > 1:
        raise ConfigError(tr("It can be only one of: an owner's account, a group, a chat."))
    return chosen[0] if chosen else "guest"


def _allow(address: str, kind: str, roster: Roster, settings: Settings) -> str:
    roster.drop_request(address)
    roster.blocked = [each for each in roster.blocked if each != address]
    if kind == "group":
        roster.groups = sorted({*roster.groups, address})
        return tr("Allowed people can now mention Raven in {address}.", address=address)
    if kind == "chat":
        roster.chats = sorted({*roster.chats, address})
        return tr("The message tool can now write to {address}.", address=address)
    role: Role = "owner" if kind == "owner" else "guest"
    if address in (settings.guests if role == "owner" else settings.owners):
        text = tr(
            "{address} has another role under [plugins.access] in the settings. Change it there.",
            address=address,
        )
        raise ConfigError(text)
    if roster.role_of(address, settings) != role:
        roster.unlink(address)
    roster.accounts[address] = role
    if role == "owner":
        return tr("{address} is now you, with all your rights.", address=address)
    return tr("{address} is now a guest.", address=address)

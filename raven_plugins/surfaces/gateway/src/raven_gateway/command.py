"""`raven gateway`. What a subcommand needs is imported when it runs, to keep `--help` quick."""

import asyncio
import json
import os
import sys
from typing import Any

import click

from raven_gateway.undelivered import UndeliveredLetter
from raven_kernel import (
    ConfigError,
    Json,
    Raven,
    RavenError,
    config_option,
    default_home,
    json_option,
    phrase,
    print_json,
    print_table,
    raven_options,
    tr,
    visible,
    write_private,
)

# As an init script's `status` has them.
EXIT_STATUSES = {"stopped": 3, "unknown": 4}
WORDS = {
    "ok": phrase("running"),
    "degraded": phrase("running, with problems"),
    "stopping": phrase("stopping"),
    "stopped": phrase("stopped"),
    "unknown": phrase("unknown"),
    "starting": phrase("starting"),
    "healthy": phrase("healthy"),
    "unhealthy": phrase("unhealthy"),
    "ended": phrase("ended"),
}
FACTS = {
    "pid": phrase("process"),
    "started": phrase("started"),
    "workspace": phrase("workspace"),
    "url": phrase("address"),
    "generation": phrase("generation"),
    "turns": phrase("running turns"),
    "inbox": phrase("unanswered messages"),
    "outbox": phrase("letters to send"),
    "failed": phrase("failed letters"),
    "reload_error": phrase("failed reload"),
    "why": phrase("cause"),
}
TEXT_SHOWN = 60

numbers_argument = click.argument("numbers", nargs=-1, type=int)
failed_option = click.option("--failed", is_flag=True, help="Take every letter that has failed.")


@click.group(invoke_without_command=True)
@click.pass_context
@raven_options
def gateway(context: click.Context, options: dict[str, Any]) -> None:
    """Run the long-running service, in the foreground."""
    if context.invoked_subcommand is None:
        from raven_gateway.foreground import Foreground

        asyncio.run(Foreground(options).run())
    elif any(options.values()):
        context.fail(tr("Those options are for running the gateway. RAVEN_HOME says which one."))


@gateway.command()
@json_option
def status(as_json: bool) -> None:
    """Say how the gateway is. The exit status is 3 if it is stopped, and 4 if that is unknown."""
    from raven_gateway import remote

    found = asyncio.run(remote.status(default_home()))
    (print_json if as_json else _print_status)(found)
    sys.exit(EXIT_STATUSES.get(found["state"], 0))


@gateway.command()
@click.option(
    "--wait", type=click.FloatRange(0), default=60, metavar="SECONDS", help="How long to wait."
)
def stop(wait: float) -> None:
    """Stop the gateway, once its running turns have ended."""
    from raven_gateway import remote

    stopped = asyncio.run(remote.stop(default_home(), wait))
    _remark(tr("The gateway has stopped.") if stopped else tr("No gateway was running."))


@gateway.command()
@json_option
def reload(as_json: bool) -> None:
    """Take up changed settings and plugins, without a pause."""
    from raven_gateway import remote

    found = asyncio.run(remote.reload(default_home()))
    if found is None:
        _remark(tr("A reload was asked for. Its outcome is unknown: see `raven gateway logs`."))
    elif not as_json:
        _remark(tr("Reloaded."))
        print_table(_failed_plugins(found))
    if as_json:
        print_json({"running": True, **(found or {"state": "unknown"})})


@gateway.command()
@click.option("-n", "--lines", type=click.IntRange(0, 10**9), default=50, help="How many entries.")
@click.option("-f", "--follow", is_flag=True, help="Go on to show new entries.")
@json_option
def logs(lines: int, follow: bool, as_json: bool) -> None:
    """Show what the gateway has said."""
    from raven_gateway import journal

    entries = journal.read(default_home(), lines, follow)
    try:
        if as_json and not follow:
            return print_json(list(entries))
        for entry in entries:
            click.echo(json.dumps(entry) if as_json else journal.as_text(entry))
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        text = tr("{file}: cannot read it: {why}.", file=error.filename, why=error.strerror)
        raise RavenError(text) from None


@gateway.command("install-service")
@click.option(
    "--manager",
    type=click.Choice(["systemd", "launchd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="Default: this system's.",
)
@click.option("--print", "only_print", is_flag=True, help="Print the file, and write nothing.")
@click.option("--force", is_flag=True, help="Replace a file that differs.")
@click.option("--profile", metavar="NAME", help="Use a named set of plugins and settings.")
@config_option
def install_service(
    manager: str, only_print: bool, force: bool, profile: str | None, config: str | None
) -> None:
    """Have systemd or launchd keep the gateway running."""
    from raven_gateway.units import Launchd, Systemd

    raven = Raven(config=config, profile=profile)
    command = [os.path.abspath(sys.argv[0]), "gateway"]
    command += ["--config", os.path.abspath(raven.config.file)] if config else []
    command += ["--profile", profile] if profile else []
    unit = (Systemd if manager == "systemd" else Launchd)(raven, command)
    if only_print:
        click.echo(unit.text, nl=False)
    else:
        try:
            if not force and unit.path.exists() and unit.path.read_bytes() != unit.text.encode():
                text = tr("{file} exists, and differs. --force replaces it.", file=unit.path)
                raise ConfigError(text)
            write_private(unit.path, unit.text.encode())
        except OSError as error:
            text = tr("{file}: cannot write it: {why}.", file=unit.path, why=error.strerror)
            raise RavenError(text) from None
        _remark(tr("Wrote {file}. To start it, now and from now on, run:", file=unit.path))
        click.echo(visible("\n".join(f"  {step}" for step in unit.steps)))
    _remark(
        tr(
            "A service does not have your shell's variables. Put the keys that it needs into "
            "{file}, as lines of NAME='value', with mode 600.",
            file=unit.variables_file,
        )
    )
    if names := unit.shell_variables():
        _remark(tr("This shell has: {names}.", names=", ".join(names)))


@gateway.group(invoke_without_command=True)
@click.pass_context
@json_option
def outbox(context: click.Context, as_json: bool) -> None:
    """List, retry and drop the letters that have not been delivered."""
    if context.invoked_subcommand is None:
        context.invoke(list_letters, as_json=as_json)


@outbox.command("list")
@json_option
def list_letters(as_json: bool) -> None:
    """List the letters that wait, and those that have failed."""
    from raven_gateway import remote

    async def read() -> list[UndeliveredLetter]:
        async with remote.undelivered(default_home()) as undelivered:
            return await undelivered.letters()

    letters = asyncio.run(read())
    if as_json:
        print_json(letters)
    elif letters:
        print_table(map(_row, letters))
    else:
        _remark(tr("The outbox is empty."))


@outbox.command()
@numbers_argument
@failed_option
def retry(numbers: tuple[int, ...], failed: bool) -> None:
    """Send failed letters again."""
    from raven_gateway import remote

    count, at_once = asyncio.run(remote.retry(default_home(), _chosen(numbers, failed)))
    _remark(tr("Letters to be sent again: {count}.", count=count))
    if count and not at_once:
        _remark(tr("They leave when the gateway next starts, at the latest."))


@outbox.command()
@numbers_argument
@failed_option
def drop(numbers: tuple[int, ...], failed: bool) -> None:
    """Delete letters for good."""
    from raven_gateway import remote

    async def delete(chosen: list[int] | None) -> int:
        async with remote.undelivered(default_home()) as undelivered:
            return len(await undelivered.drop(chosen))

    _remark(tr("Letters dropped: {count}.", count=asyncio.run(delete(_chosen(numbers, failed)))))


def _chosen(numbers: tuple[int, ...], failed: bool) -> list[int] | None:
    if bool(numbers) == failed:
        raise click.UsageError(tr("Give either the letters' numbers or --failed."))
    return list(numbers) or None


def _row(letter: UndeliveredLetter) -> tuple[object, ...]:
    return (
        letter.number,
        tr("failed") if letter.failed else tr("waiting"),
        f"{letter.since.astimezone():%F %R}",
        f"{letter.channel}:{letter.chat}",
        (letter.text or " ".join(letter.files))[:TEXT_SHOWN],
        letter.error,
    )


def _print_status(found: Json) -> None:
    state = tr(WORDS[found["state"]])
    if found["running"] and found["state"] == "unknown":
        state = tr("unknown: one runs, but could not be asked")
    rows = [(tr("gateway"), state)]
    rows += [(tr(word), found[key]) for key, word in FACTS.items() if found.get(key, "") != ""]
    for name, each in found.get("channels", {}).items():
        health = tr(WORDS[each["health"]])
        rows.append((tr("channel {name}", name=name), f"{health} {each['problem']}"))
    print_table([*rows, *_failed_plugins(found)])


def _failed_plugins(found: Json) -> list[tuple[str, str]]:
    failures = found.get("failed_plugins", {})
    return [(tr("failed plugin {name}", name=name), why) for name, why in failures.items()]


def _remark(text: str) -> None:
    click.echo(visible(text), err=True)

"""`raven skills`. What a subcommand needs is imported when it runs, to keep `--help` quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from raven_kernel import (
    REHEARSAL,
    ConfigError,
    Raven,
    RavenError,
    english,
    installed,
    json_option,
    make_private_folder,
    phrase,
    print_json,
    print_table,
    raven_options,
    suggest,
    tr,
    visible,
    with_raven,
    write_private,
)
from raven_skills.copying import files_of
from raven_skills.library import BLOCKED, SKILLS, Skills
from raven_skills.needs import Machine
from raven_skills.skill import Skill, is_name
from raven_skills.telling import named, other_files

GROUP = "raven.skills_commands"
FILES_SHOWN = 20
WORDS = {
    "ready": phrase("ready"),
    "invalid": phrase("invalid"),
    "unavailable": phrase("unavailable"),
    "blocked": phrase("blocked"),
    "shadowed": phrase("shadowed"),
    "home": phrase("home"),
    "configured": phrase("configured"),
    "plugin": phrase("plugin"),
    "workspace": phrase("workspace"),
}

Options = dict[str, Any]
yes_option = click.option("-y", "--yes", is_flag=True, help="Go on without asking.")


class Extensible(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *installed().select(group=GROUP).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        added = (entry.load() for entry in installed().select(group=GROUP, name=cmd_name))
        return self.commands.get(cmd_name) or next(added, None)


@click.group(cls=Extensible)
def skills() -> None:
    """List, install and block skills."""


@skills.command("list")
@raven_options
@json_option
def list_skills(options: Options, as_json: bool) -> None:
    """List every skill, and say why any cannot be used."""
    _, found = _survey(options)
    if as_json:
        print_json([_facts(each) for each in found])
    elif found:
        print_table(
            (e.name, tr(WORDS[e.state]), tr(WORDS[e.source]), e.problem or e.description[:80])
            for e in found
        )
    else:
        _remark(tr("There are no skills. Add some with: raven skills install SOURCE"))


@skills.command()
@click.argument("name")
@raven_options
@json_option
def show(name: str, options: Options, as_json: bool) -> None:
    """Print a skill's instructions, and name its files."""
    skill = _named(name, _survey(options)[1])
    files = [] if skill.state == "invalid" else list(other_files(skill.folder))
    if as_json:
        print_json(_facts(skill) | {"body": skill.body, "files": files})
        return
    head = (f"{skill.name}: {skill.description}", skill.problem, str(skill.folder))
    lines = [*filter(None, head), *(f"  {each}" for each in files), "", skill.body]
    click.echo(visible("\n".join(lines).strip()))


@skills.command()
@click.argument("words", nargs=-1, required=True)
@raven_options
@json_option
def search(words: tuple[str, ...], options: Options, as_json: bool) -> None:
    """Search the hub for skills to install."""
    from raven_skills.hub import Hub

    entries = Hub(_survey(options)[0].settings).search(" ".join(words))
    if as_json:
        print_json(entries)
    elif entries:
        print_table((f"hub:{e.id}", e.name or "", (e.description or "")[:80]) for e in entries)
    else:
        _remark(tr("No skill in the hub matches."))


@skills.command()
@click.argument("source")
@click.option("--path", default="", metavar="FOLDER", help="A subfolder of the source.")
@click.option("--ref", metavar="REF", help="A git branch, tag or commit.")
@click.option("--skill", "names", multiple=True, metavar="NAME", help="Take only this skill.")
@click.option("--replace", is_flag=True, help="Replace installed skills of the same name.")
@yes_option
@raven_options
def install(
    source: str,
    path: str,
    ref: str | None,
    names: tuple[str, ...],
    replace: bool,
    yes: bool,
    options: Options,
) -> None:
    """Install skills from a folder, a zip, a git URL or hub:ID."""
    from tempfile import TemporaryDirectory

    from raven_skills import installing, sources

    library, found = _survey(options)
    with _changing(library.folder), TemporaryDirectory() as downloads:
        top = sources.fetch(source, path, ref, library.settings, Path(downloads))
        chosen = installing.choose(top, names)
        olds = _clashes(chosen, found, library, replace)
        replaced = [installing.entry_of(each, library.folder) for each in olds]
        with TemporaryDirectory(prefix=".install-", dir=library.folder) as scratch:
            staged = [installing.stage(each, Path(scratch)) for each in chosen]
            for skill in staged:
                _preview(skill, named(skill.name, found))
            _confirm(tr("The model will follow these skills, and may run their scripts."), yes)
            installing.settle(staged, replaced, library.folder, Path(scratch))
    click.echo(tr("Installed: {names}", names=", ".join(each.name for each in chosen)))


@skills.command()
@click.argument("name")
@yes_option
@raven_options
def remove(name: str, yes: bool, options: Options) -> None:
    """Delete a skill from Raven's home folder. Of a link, only the link goes."""
    from raven_skills import installing

    library, found = _survey(options)
    entry = installing.entry_of(skill := _named(name, found), library.folder)
    _confirm(tr("This deletes {path}.", path=entry), yes)
    with _changing(library.folder):
        installing.delete(entry)
    click.echo(tr("Removed: {name}", name=skill.name))


@skills.command()
@click.argument("name")
@raven_options
def block(name: str, options: Options) -> None:
    """Never offer or install a skill of this name."""
    library, found = _survey(options)
    if not is_name(name):
        _named(name, found)
    with _changing(library.folder):
        write_private(library.folder / BLOCKED / name.casefold(), b"")
    if not named(name, found):
        _remark(tr("No skill here has that name at present."))
    click.echo(tr("Blocked: {name}", name=name))


@skills.command()
@click.argument("name")
@raven_options
def unblock(name: str, options: Options) -> None:
    """Allow a blocked skill again."""
    library, _ = _survey(options)
    if name.casefold() not in (blocked := library.blocked()):
        hint = suggest(name, blocked)
        raise ConfigError(tr("{name!r} is not blocked. {hint}", name=name, hint=hint))
    with _changing(library.folder):
        (library.folder / BLOCKED / name.casefold()).unlink()
    click.echo(tr("Unblocked: {name}", name=name))


def _survey(options: Options) -> tuple[Skills, list[Skill]]:
    """Every plugin starts, since any may offer skills, but none launches anything."""

    async def work(raven: Raven) -> tuple[Skills, list[Skill]]:
        library = raven.service(SKILLS)
        return library, await library.all(raven.workspace)

    plugins = [*options["plugins"], "skills"]
    return with_raven(work, **options | {"plugins": plugins, "services": {REHEARSAL: True}})


def _named(name: str, found: list[Skill]) -> Skill:
    if not (skill := named(name, found)):
        hint = suggest(name, [each.name for each in found])
        raise ConfigError(tr("There is no skill {name!r}. {hint}", name=name, hint=hint))
    return skill


def _facts(skill: Skill) -> dict[str, object]:
    plain = ("name", "description", "source", "folder", "state", "always", "needs")
    problem = skill.problem and english(skill.problem)
    return {k: getattr(skill, k) for k in plain} | {"problem": problem, "offered": skill.is_offered}


def _clashes(chosen: list[Skill], found: list[Skill], library: Skills, may: bool) -> list[Skill]:
    """The installed skills that the chosen ones would replace, if they `may`."""
    names = {each.name.casefold() for each in chosen}
    for name in sorted(names.intersection(library.blocked())):
        raise ConfigError(
            tr("{name} is blocked. First run: raven skills unblock {name}", name=name)
        )
    olds = [each for each in found if each.source == "home" and each.name.casefold() in names]
    if olds and not may:
        raise ConfigError(tr("{name} is installed already. Add --replace.", name=olds[0].name))
    return olds


def _preview(skill: Skill, old: Skill | None) -> None:
    files = files_of(skill.folder)
    _remark(f"{skill.name}: {skill.description}")
    for name, real in list(files.items())[:FILES_SHOWN]:
        _remark(
            "  "
            + tr("{path} ({size:,} bytes)", path=repr(str(name))[1:-1], size=real.stat().st_size)
        )
    remarks = (
        len(files) > FILES_SHOWN and tr("and {count} more files", count=len(files) - FILES_SHOWN),
        skill.always and tr("It asks to be in every conversation."),
        old and tr("It takes the place of the skill in {path}.", path=old.folder),
        Machine().lack(skill.needs),
    )
    for text in filter(None, remarks):
        _remark(f"  {text}")


@contextmanager
def _changing(folder: Path) -> Iterator[None]:
    try:
        make_private_folder(folder)
        yield
    except OSError as error:
        raise RavenError(tr("Cannot change {path}: {why}", path=folder, why=error)) from None


def _confirm(warning: str, yes: bool) -> None:
    if not (yes or sys.stdin.isatty()):
        raise ConfigError(tr("{warning} To go on, add --yes.", warning=warning))
    if not yes:
        _remark(warning)
        click.confirm(tr("Go on?"), abort=True, err=True)


def _remark(text: str) -> None:
    click.echo(visible(text), err=True)

"""Opens a draft of the settings in an editor. It replaces the file only if it is sound."""

import os
import sys
from pathlib import Path

import click

from raven_config.changing import remarks, warnings
from raven_config.checking import Fault, faults
from raven_config.destinations import diverted
from raven_config.editing import holding, parse, read
from raven_config.keys import Key, dotted
from raven_config.known import Known
from raven_kernel import ConfigError, Json, RavenError, default_home, tr, visible, write_private


def edit(path: Path) -> list[str]:
    """Returns what the person should know."""
    # In the home folder, where no tool of the model's can read it.
    draft = default_home() / f"config-draft-{os.urandom(3).hex()}.toml"
    with holding(path):
        write_private(draft, original := read(path))
    try:
        said = _revise(path, original, draft)
        with holding(path):
            if (content := read(draft)) != original:
                if read(path) != original:
                    raise RavenError(tr("{file} was changed while you edited it.", file=path))
                write_private(path.resolve(), content)
    except BaseException:
        if draft.exists() and draft.read_bytes() != original:
            click.echo(tr("Nothing was saved. Your version is in {draft}.", draft=draft), err=True)
        else:
            draft.unlink(missing_ok=True)
        raise
    draft.unlink()
    return said


def _revise(path: Path, original: bytes, draft: Path) -> list[str]:
    known = Known()
    try:
        before: Json | None = parse(path, original)
    except ConfigError:
        before = None
    while True:
        click.edit(filename=str(draft))
        if not draft.exists():
            raise RavenError(tr("The editor left no file."))
        try:
            after = parse(path, content := read(draft))
            if content == original:
                return [tr("Nothing was changed."), *warnings(faults(known, after))]
            return _judge(known, before, after)
        except ConfigError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(visible(str(error)), err=True)
            if not click.confirm(tr("Edit it again?"), default=True, err=True):
                raise click.exceptions.Exit(2) from None


def _judge(known: Known, before: Json | None, after: Json) -> list[str]:
    """Faults that were there before do not stand in the way, nor any after a syntax error."""
    found = faults(known, after)
    old: list[Fault] = found if before is None else faults(known, before)
    if new := [each for each in found if each.kind != "variable" and each not in old]:
        raise ConfigError("\n".join(map(str, new)))
    before = before or {}
    said = warnings(found)
    for key, place in diverted(before, after).items():
        text = tr(
            "{key} was set for {place}, and now goes elsewhere.", key=dotted(key), place=place
        )
        if not sys.stdin.isatty():
            said.append(text)
        elif not click.confirm(visible(f"{text} {tr('Is that right?')}"), err=True):
            raise ConfigError(tr("Change or remove {key}.", key=dotted(key)))
    changed: list[Key] = [(name,) for name in after if after[name] != before.get(name)]
    return said + remarks(before, after, changed)

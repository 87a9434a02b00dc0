"""Names the files' commands. Where a plugin wants the same name, the file gives way."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from unicodedata import normalize

from raven_commands.file_command import FileCommand
from raven_kernel import Notice, Raven, SlashCommand, tr, visible

# The chat adds these once every plugin has started.
CHAT_COMMANDS = ("new", "exit")


@asynccontextmanager
async def offering(raven: Raven, folder: Path) -> AsyncIterator[list[SlashCommand]]:
    plain, commands = raven.slash_commands, dict[str, SlashCommand]()
    for name, file in _listed(folder):
        if name in commands or name in plain or name in CHAT_COMMANDS:
            await raven.emit(_taken(name, os.path.join(folder, file)))
        else:
            commands[name] = FileCommand(name, os.path.join(folder, file))
    raven.slash_commands = table = GivingWay(raven, plain | commands)
    try:
        yield list(commands.values())
    finally:
        raven.slash_commands = plain
        await asyncio.gather(*table.telling)


class GivingWay(dict[str, SlashCommand]):
    """The kernel fails a plugin whose name is in its table, so a file's seems free until then."""

    def __init__(self, raven: Raven, commands: dict[str, SlashCommand]) -> None:
        super().__init__(commands)
        self._raven = raven
        self.telling: list[asyncio.Task[None]] = []

    def __contains__(self, name: object) -> bool:
        if isinstance(command := self.get(str(name)), FileCommand):
            offering = self._raven.hooks.chain("register_slash_commands")
            return all(each.plugin.state == "on" for each in offering)
        return command is not None

    def __setitem__(self, name: str, command: SlashCommand) -> None:
        if isinstance(loser := self.get(name), FileCommand):
            self.telling.append(asyncio.create_task(self._raven.emit(_taken(name, loser.path))))
        super().__setitem__(name, command)


def _listed(folder: Path) -> list[tuple[str, str]]:
    """Each command's name and file. Of two with one name, the file that spells it comes first."""
    files = (each for each in os.listdir(folder) if each[-3:].lower() == ".md" and each[0] != ".")
    named = [(name, file) for file in sorted(files) if (name := _name_of(file))]
    return sorted(named, key=lambda each: each[1] != f"{each[0]}.md")


def _name_of(file: str) -> str:
    """As a person types it: one word, with accents composed, which a Mac's disk keeps apart."""
    return visible("-".join(normalize("NFC", file[:-3]).split()))


def _taken(name: str, path: str) -> Notice:
    text = tr("Left out {path}: /{name} is taken. Rename the file.", path=path, name=name)
    return Notice(text, plugin="commands")

"""Names the files' commands. Where a plugin wants the same name, the file gives way."""

import os
from pathlib import Path
from unicodedata import normalize

from raven_commands.file_command import FileCommand
from raven_kernel import Notice, Raven, SlashCommand, tr, visible

# The chat adds these once every plugin has started.
CHAT_COMMANDS = ("new", "exit")


async def commands_in(folder: Path, raven: Raven) -> list[SlashCommand]:
    commands: dict[str, SlashCommand] = {}
    for name, file in _listed(folder):
        if name in commands or name in raven.slash_commands or name in CHAT_COMMANDS:
            await raven.emit(_taken(name, os.path.join(folder, file)))
        else:
            commands[name] = FileCommand(name, os.path.join(folder, file))
    return list(commands.values())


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

"""One reader for each agent's folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from raven_importer.agents.claude_code import ClaudeCode
from raven_importer.agents.hermes import Hermes
from raven_importer.agents.nanobot import Nanobot, OriginalRaven
from raven_importer.found import Agent
from raven_kernel import ConfigError, tr

READERS: tuple[type[Agent], ...] = (ClaudeCode, Hermes, Nanobot, OriginalRaven)


def find_agents(names: Sequence[str], folder: Path | None) -> list[Agent]:
    """`folder` is a home folder that holds agents' folders, or one agent's own."""
    readers = [each for each in READERS if each.name in (names or [each.name])]
    agents = [reader(_usual_folder(reader, folder)) for reader in readers]
    found = [agent for agent in agents if agent.is_there()]
    if folder and not found:
        by_name = [each for each in readers if each.usual_folder == folder.name]
        if len(candidates := by_name or readers) > 1:
            raise ConfigError(tr("Say whose folder {folder} is, with --agent.", folder=folder))
        agents = [candidates[0](folder)]
        found = [agent for agent in agents if agent.is_there()]
    for agent in agents if names or not found else ():
        if agent not in found and (names or folder):
            text = tr(
                "Found nothing of {agent} in {folder}. Name its folder with --from.",
                agent=agent.name,
                folder=agent.folder,
            )
            raise ConfigError(text)
    return found


def _usual_folder(reader: type[Agent], home: Path | None) -> Path:
    if not home and (stated := os.environ.get(reader.variable or "")):
        return Path(os.path.expanduser(stated)).absolute()
    return (home or Path.home()) / reader.usual_folder

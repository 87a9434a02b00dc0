"""What one import was asked to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from raven_importer.found import Agent
from raven_importer.ledger import Ledger
from raven_importer.report import Report
from raven_kernel import REDACTOR, Raven
from raven_secrets import Redactor

STAND_IN = "[secret]"


@dataclass(frozen=True)
class Job:
    raven: Raven
    ledger: Ledger
    dry_run: bool
    annotate: bool
    channels: bool
    theirs: Redactor

    def mask(self, text: str) -> str:
        held = self.raven.find(REDACTOR)
        return self.theirs.mask(held.mask(text) if held else text, STAND_IN)


def secrets_of(agents: Iterable[Agent]) -> Redactor:
    """Those of their MCP servers, which often stand in the chat that set a server up."""
    redactor = Redactor()
    for agent in agents:
        quiet = Report(agent.name, "servers")
        for server in agent.servers(quiet):
            with quiet.trying(server.name):
                entry = server.entry
                words = list(map(str, [entry.get("url"), *(entry.get("args") or ())]))
                headers = (entry.get("headers") or {}).items()
                flags = ({flag: value} for flag, value in pairwise(words) if flag.startswith("-"))
                for each in (entry, *words, *flags, *(f"{k}: {v}" for k, v in headers)):
                    redactor.learn(each)
    return redactor

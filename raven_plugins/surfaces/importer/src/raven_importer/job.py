"""What one import was asked to do."""

from dataclasses import dataclass

from raven_importer.ledger import Ledger
from raven_kernel import REDACTOR, Raven


@dataclass(frozen=True)
class Job:
    raven: Raven
    ledger: Ledger
    dry_run: bool
    annotate: bool
    channels: bool

    def mask(self, text: str) -> str:
        redactor = self.raven.find(REDACTOR)
        return redactor.mask(text) if redactor else text

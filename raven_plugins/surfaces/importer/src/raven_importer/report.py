"""What became of each thing that was found."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from raven_kernel import RavenError, tr

State = Literal["new", "updated", "unchanged", "skipped", "failed"]

# Another program's file can hold any type in any place.
MISSHAPEN = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True)
class Outcome:
    agent: str
    kind: str
    name: str
    state: State
    detail: str = ""
    count: int = 1


@dataclass
class Report:
    """Of one kind of thing from one agent. All reports share their `outcomes`."""

    agent: str
    kind: str
    outcomes: list[Outcome] = field(default_factory=list)

    def add(self, name: object, state: State, detail: str = "", count: int = 1) -> None:
        if count:
            self.outcomes.append(Outcome(self.agent, self.kind, str(name), state, detail, count))

    @contextmanager
    def trying(self, name: object) -> Iterator[None]:
        """A failure is recorded under the name, and the import goes on."""
        try:
            yield
        except OSError as error:
            self.add(name, "failed", error.strerror or str(error))
        except (RavenError, sqlite3.Error) as error:
            self.add(name, "failed", str(error))
        except UnicodeError:
            self.add(name, "failed", tr("It is not UTF-8 text."))
        except MISSHAPEN as error:  # its words may quote a secret
            line = getattr(error, "lineno", None)
            where = tr("Line {number} is damaged.", number=line) if line else ""
            self.add(name, "failed", where or tr("It is damaged, or in an unknown format."))

"""What goes into an index, and what comes out."""

from dataclasses import dataclass, field

from raven_kernel import Json


@dataclass(frozen=True)
class Document:
    """The title and the text are searched. `data` only comes back with a hit."""

    key: str
    text: str
    source: str = ""
    scope: str = ""
    title: str = ""
    data: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Hit(Document):
    """`score` is above 0, and compares only with those of the same search."""

    score: float = 0.0

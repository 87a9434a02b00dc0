"""What a plugin tells `raven doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A `problem` keeps something from working. `mend` says what the person can do about it."""

    subject: str
    status: Literal["ok", "warning", "problem"]
    text: str
    mend: str = ""

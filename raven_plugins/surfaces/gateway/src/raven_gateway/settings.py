"""The gateway's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    user_turns: Count = 16
    system_turns: Count = 2
    workspace: Path | None = None
    drain_seconds: Annotated[float, Field(ge=0)] = 20
    grace_seconds: Annotated[float, Field(gt=0)] = 10

    @property
    def stop_seconds(self) -> float:
        """Turns have the drain, and then letters and plugins have the grace."""
        return self.drain_seconds + self.grace_seconds

"""The `[plugins.ssh]` table."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, model_validator

from raven_kernel import suggest, tr


class MachineSettings(BaseModel, extra="forbid"):
    host: str = Field(pattern=r"^[\w:][\w.:%@-]*$")
    port: int | None = Field(None, ge=1, le=65535)
    user: str | None = None
    key: Path | None = None
    known_hosts: Path | None = None
    config: Path | None = None
    folder: str = "~"
    description: str = ""


class Settings(BaseModel):
    machines: dict[str, MachineSettings] = {}
    default: str | None = None

    @model_validator(mode="after")
    def _default_is_a_machine(self) -> Self:
        if self.default and self.default not in self.machines:
            text = tr(
                "default: there is no machine {name!r}. {hint}",
                name=self.default,
                hint=suggest(self.default, self.machines),
            )
            raise ValueError(text)
        return self

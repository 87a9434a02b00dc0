"""Which program runs where, and for how long."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, SecretStr, field_validator, model_validator

from raven_command_hooks.shapes import ABOUT_CALLS, DECIDES, EVENTS
from raven_kernel import ConfigError, suggest, tr

NAME = "command_hooks"
# The rest of the kernel's limit is for ending a program that overran, and for reporting it.
USABLE_SHARE = 0.8

OneOrMore = Annotated[
    list[str],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


class Program(BaseModel):
    on: OneOrMore
    command: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
    tools: OneOrMore | None = None
    seconds: float | None = Field(None, gt=0)
    holds_stream: bool = False
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], SecretStr] = {}

    @field_validator("on")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in (known := [*DECIDES, *EVENTS]):
                text = tr("no program can run at {name!r}.", name=name)
                raise ValueError(f"{text} {suggest(name, known)}")
        return names

    @field_validator("command", mode="before")
    @classmethod
    def _split_already(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError(tr('no shell reads it, so write a list, as in ["sh", "check.sh"]'))
        return command

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        if self.tools and not set(self.on) <= set(ABOUT_CALLS):
            raise ValueError(tr("`tools` works only on {hooks}", hooks=", ".join(ABOUT_CALLS)))
        if self.holds_stream and "after_send" not in self.on:
            raise ValueError(tr("`holds_stream` works only on after_send"))
        return self

    def watches(self, *tools: str) -> bool:
        return not self.tools or any(fnmatchcase(t, each) for t in tools for each in self.tools)


class Settings(BaseModel):
    programs: dict[str, Program] = {}

    def time_limits(self, hook: str, hook_seconds: float) -> dict[str, float]:
        """For each of a hook's programs. Were the kernel's limit met, all results would be lost."""
        asked = {name: each.seconds for name, each in self.programs.items() if hook in each.on}
        usable = hook_seconds * USABLE_SHARE
        spare = usable - sum(filter(None, asked.values()))
        if spare <= 0:
            raise ConfigError(
                tr(
                    "plugins.command_hooks: the `seconds` of the programs on {hook} must add up to "
                    "less than {usable:g}. Lower them, or raise limits.hook_seconds.",
                    hook=hook,
                    usable=usable,
                )
            )
        sharing = list(asked.values()).count(None)
        return {name: seconds or spare / sharing for name, seconds in asked.items()}

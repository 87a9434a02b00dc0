"""The settings of `access`. Accounts, groups and chats are all written as CHANNEL:ID."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from raven_kernel import tr

Role = Literal["owner", "guest"]


def check_address(text: str) -> str:
    channel, _, id = (text := text.strip()).partition(":")
    if not (channel.replace("-", "").replace("_", "").isalnum() and id.strip()):
        raise ValueError(
            tr("{text!r} must be CHANNEL:ID, as in matrix:@ana:example.org", text=text)
        )
    return f"{channel}:{id.strip()}"


Address = Annotated[str, AfterValidator(check_address)]
Command = Annotated[str, AfterValidator(lambda name: name.removeprefix("/"))]


class Limits(BaseModel):
    """A sender may send `messages` at once, and gets them back over `seconds`. 0 is no limit."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    messages: int = Field(default=0, ge=0)
    seconds: float = Field(default=600, gt=0)
    characters: int = Field(default=1_000_000, ge=1)


class GuestLimits(Limits):
    messages: int = Field(default=30, ge=0)
    characters: int = Field(default=20_000, ge=1)


class Settings(BaseModel, defer_build=True):
    owners: list[Address] = []
    guests: list[Address] = []
    groups: list[Address] = []
    chats: list[Address] = []
    guest_tools: list[str] = []
    guest_commands: list[Command] = ["new", "model", "status", "usage", "link", "unlink"]
    guest_instructions: str = ""
    owner_limits: Limits = Field(default_factory=Limits)
    guest_limits: GuestLimits = Field(default_factory=GuestLimits)

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if both := sorted({*self.owners} & {*self.guests}):
            raise ValueError(tr("{account} is in both owners and guests", account=both[0]))
        return self

"""The table `[plugins.routing]`."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    model_validator,
)

from raven_kernel import Model, Origin, suggest, tr

THRIFT = {"best": 0.01, "balanced": 0.3, "eco": 0.7}
"""The quality that is given up to save the whole of the dearest model's price."""


def _shape(value: object) -> str:
    return "<text>" if isinstance(value, str) else "<other>"


# With these tags, a fault is told once, and not for each member of the union.
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), Tag("<text>")]
Texts = Annotated[
    Text | Annotated[list[Text], Field(min_length=1), Tag("<other>")], Discriminator(_shape)
]
Share = Annotated[float, Field(ge=0, le=1)]
Length = Annotated[int, Field(ge=0)]


def listed(texts: str | list[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


def _origins(names: str | list[str]) -> str | list[str]:
    for name in listed(names):
        if name not in (known := [each.value for each in Origin]):
            text = tr("there is no origin {name!r}. {hint}", name=name, hint=suggest(name, known))
            raise ValueError(text)
    return names


def _pattern(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(tr("not a regular expression: {why}", why=error)) from None
    return pattern


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Rule(Table):
    """It matches if all of its conditions hold."""

    use: Texts
    words: Texts | None = None
    pattern: Annotated[str, Field(min_length=1), AfterValidator(_pattern)] | None = None
    min_length: Length | None = None
    max_length: Length | None = None
    images: bool | None = None
    origin: Annotated[Texts, AfterValidator(_origins)] | None = None
    channel: Texts | None = None

    @model_validator(mode="after")
    def _can_tell(self) -> Self:
        if self.model_fields_set == {"use"}:
            raise ValueError(tr("a rule needs a condition; for all messages, set purposes.main"))
        if self.max_length is not None and (self.min_length or 0) > self.max_length:
            raise ValueError(tr("min_length is above max_length, so the rule never matches"))
        return self


class Settings(Table):
    models: dict[
        str, Annotated[Text | Annotated[Model, Tag("<other>")], Discriminator(_shape)]
    ] = {}
    purposes: dict[str, Texts] = {}
    rules: list[Rule] = []
    examples: Text | None = None
    prefer: Annotated[
        Annotated[Literal["best", "balanced", "eco"], Tag("<text>")]
        | Annotated[Share, Tag("<other>")],
        Discriminator(_shape),
    ] = "balanced"
    min_examples: Annotated[int, Field(ge=1, le=10)] = 2

    @property
    def thrift(self) -> float:
        return THRIFT[self.prefer] if isinstance(self.prefer, str) else self.prefer

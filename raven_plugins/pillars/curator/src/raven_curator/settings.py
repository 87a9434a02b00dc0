"""The curator's settings."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from raven_kernel import Model, tr

Share = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    threshold: Share = 0.95
    cut_to: Share = 0.4
    budget_tokens: Annotated[int, Field(ge=1000)] = 200_000
    keep_steps: Annotated[int, Field(ge=1)] = 5
    protect_first: Annotated[int, Field(ge=0)] = 3
    relevance_decay: Share = 0.95
    reference_boost: Annotated[float, Field(ge=0, le=1)] = 0.5
    model: Model | None = None
    steps: Annotated[int, Field(ge=0, le=50)] = 12
    seconds: Annotated[float, Field(gt=0)] = 60

    @model_validator(mode="after")
    def _cuts_something(self) -> Self:
        if self.cut_to >= self.threshold:
            raise ValueError(tr("cut_to must be less than threshold"))
        return self

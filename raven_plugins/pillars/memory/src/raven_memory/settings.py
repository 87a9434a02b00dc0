"""Memory's settings."""

from typing import Annotated

from pydantic import BaseModel, Field

from raven_kernel import Model


class Settings(BaseModel):
    budget_tokens: Annotated[int, Field(ge=0)] = 800
    annotate: bool = True
    idle_minutes: Annotated[float, Field(ge=0, le=100_000)] = 10
    personalize: bool = False
    model: Model | None = None

"""The table `[plugins.skill_forge]`."""

from pydantic import BaseModel, Field

from raven_kernel import Model


class Settings(BaseModel):
    model: Model | None = None
    min_steps: int = Field(3, ge=1)
    min_cases: int = Field(3, ge=1, le=10)
    idle_days: int = Field(30, ge=1)
    calls_per_day: int = Field(6, ge=0)
    always_ask: bool = False

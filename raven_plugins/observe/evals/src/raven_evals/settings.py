"""The table `[plugins.evals]`."""

from pydantic import BaseModel, Field

from raven_kernel import Model


class Settings(BaseModel, defer_build=True):
    max_tokens: int = Field(40_000, ge=0)
    deny_tools: tuple[str, ...] = ()
    judge: bool = True
    judge_model: Model | None = None
    judge_seconds: float = Field(8, gt=0)

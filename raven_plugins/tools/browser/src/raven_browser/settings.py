from pydantic import BaseModel, Field


class Settings(BaseModel):
    program: str | None = None
    headless: bool = True
    sandbox: bool = True
    timeout_seconds: float = Field(20, gt=0, le=80)

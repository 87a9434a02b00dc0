"""[plugins.tracing]"""

from pydantic import BaseModel, Field


class Settings(BaseModel):
    file_megabytes: float = Field(50, gt=0)
    keep_days: float = Field(30, gt=0)
    keep_megabytes: float = Field(500, gt=0)

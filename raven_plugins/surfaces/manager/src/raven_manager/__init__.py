"""The raven plugins command: find, install and write plugins."""

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    catalogues: list[str] = Field([], description="More catalogues: files or https URLs.")

from pydantic import BaseModel, Field


class Settings(BaseModel):
    convert_seconds: float = Field(120, gt=0, le=3600)
    result_characters: int = Field(8000, ge=2000)

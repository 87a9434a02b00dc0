"""The `[plugins.embeddings]` table."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from raven_kernel import Model, tr


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    model: str = "Xenova/all-MiniLM-L6-v2"
    base_url: str | None = None
    api_key: SecretStr | None = None
    pooling: Literal["mean", "cls"] = "mean"
    query_prefix: str = ""
    text_prefix: str = ""
    timeout_seconds: float = Field(60, gt=0)

    @property
    def is_remote(self) -> bool:
        return self.model.startswith("openai/")

    @property
    def is_folder(self) -> bool:
        return self.model.startswith((".", "~")) or Path(self.model).is_absolute()

    @field_validator("base_url", "api_key")
    @classmethod
    def _as_for_any_model(cls, value: object, info: ValidationInfo) -> object:
        name = str(info.field_name)
        try:
            return getattr(Model.model_validate({"model": "openai/any", name: value}), name)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if (self.base_url or self.api_key) and not self.is_remote:
            raise ValueError(tr("base_url and api_key need a model written as openai/MODEL"))
        pattern = r"openai/.+" if self.is_remote else r"\w[\w.-]*/\w[\w.-]*"
        if not self.is_folder and not re.fullmatch(pattern, self.model):
            raise ValueError(
                tr("write model as OWNER/NAME on Hugging Face, as ./FOLDER, or as openai/MODEL")
            )
        return self

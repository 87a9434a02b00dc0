"""`[plugins.matrix]`."""

import re
from typing import Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)

from raven_kernel import tr


class Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    homeserver: HttpUrl
    user: str
    token: SecretStr | None = None
    password: SecretStr | None = None
    edit_seconds: float = Field(2, ge=0, le=60)

    @field_validator("user")
    @classmethod
    def _is_a_whole_id(cls, user: str) -> str:
        if not re.fullmatch(r"@[^\s:]+:[^\s/]+", user):
            raise ValueError(tr("give the whole id, such as @raven:example.org"))
        return user

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if bool(self.token) == bool(self.password):
            raise ValueError(tr("set either token or password"))
        return self

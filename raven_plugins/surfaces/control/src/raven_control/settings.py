"""The control plane's settings."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from raven_kernel import tr


def _origin(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", text):
        raise ValueError(tr("must be an origin such as http://localhost:5173"))
    return text.lower().rstrip("/")


class Settings(BaseModel):
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()

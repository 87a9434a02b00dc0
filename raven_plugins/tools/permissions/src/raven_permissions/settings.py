"""The table `[plugins.permissions]`."""

from typing import Annotated

from pydantic import BaseModel, Field, PlainValidator

from raven_kernel import Model
from raven_permissions.rules import Rule

Rules = tuple[Annotated[Rule, PlainValidator(Rule.parse, json_schema_input_type=str)], ...]


class Settings(BaseModel, defer_build=True):
    allow: Rules = ()
    deny: Rules = ()
    judge: Model | None = None
    seconds: float = Field(600, gt=0)

"""What expect.yaml and case.yaml may say."""

import re
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, NonNegativeInt, field_validator, model_validator

from raven_kernel import Fault, Json, dotted_keys, read_table, suggest, tr, well_formed
from raven_trajectory.comparing import Divergence
from raven_trajectory.player import Kind
from raven_trajectory.regression.reading import BadFile, read_yaml

M = TypeVar("M", bound=BaseModel)
ON_TEXT = ("contains", "not_contains", "equals")
OPS = {"llm": ON_TEXT, "tool": ("name_equals", "params_equal"), "reply": ON_TEXT}
FIELDS = {
    "llm": ("messages[0]", "tools", "call", "attempt"),
    "tool": ("name", "arguments", "status", "call"),
    "reply": ("text", "status"),
}
MESSAGE = re.compile(r"messages\[(0|[1-9]\d{0,8})\]")


class Place(BaseModel):
    kind: Kind
    index: NonNegativeInt
    field: str | None = None

    @model_validator(mode="after")
    def _has_that_field(self) -> Self:
        known = FIELDS[self.kind]
        if self.field is not None and MESSAGE.sub("messages[0]", self.field) not in known:
            text = tr("{kind} has no field {field!r}.", kind=self.kind, field=self.field)
            raise ValueError(f"{text} {suggest(self.field, known)}")
        return self

    def holds(self, found: Divergence) -> bool:
        same_call = (self.kind, self.index) == (found.kind, found.index)
        return same_call and self.field in (None, found.field)

    def __str__(self) -> str:
        return f"{self.kind} {self.index}" + (f", {self.field}" if self.field else "")


class Check(BaseModel):
    call: Kind
    index: NonNegativeInt
    message: int = -1
    op: Literal["contains", "not_contains", "equals", "name_equals", "params_equal"]
    value: Any

    @model_validator(mode="after")
    def _fits_its_call(self) -> Self:
        if self.op not in OPS[self.call]:
            ops = ", ".join(OPS[self.call])
            raise ValueError(tr("with call: {call}, op is one of {ops}", call=self.call, ops=ops))
        if self.call != "llm" and "message" in self.model_fields_set:
            raise ValueError(tr("message goes only with call: llm"))
        if self.op == "params_equal" and not isinstance(self.value, dict):
            raise ValueError(tr("value must be a mapping of the call's arguments"))
        if self.value is None or (self.value == "" and self.op != "equals"):
            raise ValueError(tr("value is empty"))
        return self


class Expectation(BaseModel):
    mode: Literal["strict", "warn"] = "strict"
    divergence: Place | None = None
    checks: list[Check] = []
    plugins: list[str] = []
    settings: Json = {}

    @field_validator("settings")
    @classmethod
    def _dotted(cls, settings: Json) -> Json:
        return dotted_keys(settings)


class Review(BaseModel):
    sha256: str
    note: str

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise ValueError(tr("sha256 must be the 64 digits that validate prints"))
        if not self.note.strip():
            raise ValueError(tr("note must say why this is no secret"))
        return self


class Contract(BaseModel):
    issue: str
    owner: str
    why: str
    re_record: str
    risk: Literal["low", "medium", "high"] | None = None
    created_from: str = ""
    reviewed_residuals: list[Review] = []


def read(model: type[M], file: Path) -> M:
    """A key that is left empty counts as absent. Raises `BadFile`, with a line for each fault."""
    table = read_yaml(file)
    for key in model.model_fields:
        if (value := table.get(key)) is None or (isinstance(value, str) and not value.strip()):
            table.pop(key, None)
    if isinstance(found := read_table(model, _verbatim(table)), list):
        raise BadFile("\n".join(f"{file.name}: {_told(fault)}" for fault in found))
    return found


def _told(fault: Fault) -> str:
    key = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in fault.key)
    text = tr("fill it in.") if fault.kind == "missing" else fault.text
    return f"{key[1:]}: {re.sub('(?<=[?？])[.。]$', '', text)}"


def _verbatim(value: Any) -> Any:
    """`read_table` would put the environment's value in place of a ${NAME}."""
    if isinstance(value, dict):
        return {well_formed(key): _verbatim(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_verbatim, value))
    if isinstance(value, str):
        return re.sub(r"\$\{[A-Za-z_]\w*\}", r"$\g<0>", well_formed(value))
    return value

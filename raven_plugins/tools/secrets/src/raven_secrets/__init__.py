"""The `secrets` plugin: values that a command may borrow by name, and that the model never sees."""

import re
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, SecretStr

from raven_kernel import (
    REDACTOR,
    REHEARSAL,
    Deny,
    ModelRequest,
    Raven,
    Service,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
    hookimpl,
)
from raven_secrets.declared import declared_in
from raven_secrets.vault import Vault

if TYPE_CHECKING:
    from raven_secrets.holdings import in_json
    from raven_secrets.redactor import Redactor
    from raven_secrets.shapes import PRIVATE_KEY
    from raven_secrets.suspects import suspects_in

__all__ = ["PRIVATE_KEY", "SECRETS", "Redactor", "Vault", "in_json", "suspects_in"]

SECRETS = Service[Vault]("secrets")
provides_default = [SECRETS, REDACTOR]

Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Settings(BaseModel):
    env: dict[Name, Annotated[SecretStr, Field(min_length=4)]] = {}


@hookimpl
async def register_services(raven: Raven, settings: Settings) -> dict[object, object]:
    lendable = {name: value.get_secret_value() for name, value in settings.env.items()}
    keys = (model.api_key for model in (raven.settings, *raven.settings.fallbacks))
    vault = Vault(lendable, [key.get_secret_value() for key in keys if key])
    for name, plugin in raven.plugins.items():
        for source, value in declared_in(plugin.settings, name):
            vault.add(vault.names.get(value, source), value)
    return {SECRETS: vault, REDACTOR: vault}


@hookimpl(tryfirst=True)
async def after_tool_call(result: ToolResult, turn: Turn) -> ToolResult | None:
    masked = turn.raven.service(SECRETS).mask(result.text)
    return None if masked is result.text else replace(result, text=masked)


@hookimpl(trylast=True)
async def before_model_call(request: ModelRequest, turn: Turn) -> ModelRequest | None:
    masked = turn.raven.service(SECRETS).mask(request.system)
    return None if masked is request.system else replace(request, system=masked)


@hookimpl
async def check_tool_call(call: ToolCall, tool: Tool, turn: Turn) -> Deny | None:
    if not tool.read_only and (mask := _mask_in(str(call.arguments), turn)):
        return Deny(
            f"{mask} only stands in for a secret, and writing it would destroy the real one. "
            "Change the text around it with edit_file."
        )
    return None


def _mask_in(text: str, turn: Turn) -> str | None:
    if not turn.raven.find(REHEARSAL):
        return turn.raven.service(SECRETS).mask_in(text)
    # In a recording a real secret reads as a mask too. The model can have had that only from the
    # user, and the mask only from a tool.
    masks: list[str] = re.findall(r"\[secret:[\w.-]+\]", text)
    for mask in dict.fromkeys(masks):
        roles = {each.role for each in turn.session.messages if mask in each.content}
        if "tool" in roles and "user" not in roles:
            return mask
    return None


def __getattr__(name: str) -> object:
    """A run needs only the vault."""
    modules = {
        "PRIVATE_KEY": "shapes",
        "Redactor": "redactor",
        "in_json": "holdings",
        "suspects_in": "suspects",
    }
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"raven_secrets.{modules[name]}"), name)

"""The `secrets` plugin: values that a command may borrow by name, and that the model never sees."""

from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field, SecretStr

from raven_kernel import (
    REDACTOR,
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
from raven_secrets.vault import Vault

__all__ = ["SECRETS", "Vault"]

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
    if not tool.read_only and (mask := turn.raven.service(SECRETS).mask_in(str(call.arguments))):
        return Deny(
            f"{mask} only stands in for a secret, and writing it would destroy the real one. "
            "Change the text around it with edit_file."
        )
    return None

"""The `api` plugin: the gateway's OpenAI-compatible endpoint."""

import re
import shutil
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, SecretStr, field_validator

from raven_api.request import ApiRequest
from raven_kernel import Turn, TurnEnded, hookimpl, in_thread, tr

if TYPE_CHECKING:
    from raven_gateway import Gateway

SHORTEST_TOKEN = 16

requires = ["gateway"]
watches = [TurnEnded]


class Settings(BaseModel):
    token: SecretStr
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8642
    stream_after: Annotated[int, Field(ge=0)] = 200
    keep_alive_seconds: Annotated[float, Field(gt=0)] = 5

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().strip()
        if len(text) < SHORTEST_TOKEN or not re.fullmatch("[!-~]+", text):
            advice = tr(
                "it needs at least {least} ASCII characters and no spaces; "
                "`openssl rand -hex 32` makes one",
                least=SHORTEST_TOKEN,
            )
            raise ValueError(advice)
        return SecretStr(text)


@hookimpl
async def serve(gateway: "Gateway", settings: Settings) -> AsyncIterator[None]:
    from raven_api.server import Server

    async with Server(gateway, settings).listening():
        yield


@hookimpl
async def add_instructions(turn: Turn) -> str | None:
    return (turn.request.instructions or None) if isinstance(turn.request, ApiRequest) else None


@hookimpl(tryfirst=True)
async def before_user_inbound(turn: Turn) -> None:
    """Only an ephemeral request has a history, so this fills a session that is never stored."""
    if isinstance(turn.request, ApiRequest):
        for message in turn.request.history:
            turn.session.apply(message)


@hookimpl
async def on_event(turn: Turn) -> None:
    """Long tool results are kept for a session's later turns, and an ephemeral one has none."""
    if isinstance(turn.request, ApiRequest) and turn.request.ephemeral:
        folder = turn.output_folder
        if folder.exists() and not any(folder in file.path.parents for file in turn.files):
            await in_thread(shutil.rmtree, folder, ignore_errors=True)

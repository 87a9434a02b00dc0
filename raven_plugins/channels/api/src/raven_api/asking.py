"""Reads the body of a chat completion request."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.request import DataHandler, Request

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from raven_api.errors import invalid, unsupported
from raven_kernel import Image, Message, RavenError, in_thread, phrase, tr, well_formed
from raven_media import load_image

MOST_MESSAGES = 10_000
MOST_IMAGES = 100
LONGEST_USER = 256
INSTRUCTING = ("system", "developer")

OWN_TOOLS = phrase("Raven runs its own tools, and cannot call a client's. Leave this out.")
ONE_ANSWER = phrase("A turn gives one answer, as plain text. Leave this out.")
# To ignore one of these would break a promise that the caller builds on. An offer of `tools` is
# none, since a model may always answer without them, and Open WebUI makes one with each message.
REFUSED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "tool_choice": (lambda choice: choice not in ("auto", "none"), OWN_TOOLS),
    "function_call": (lambda choice: choice not in ("auto", "none"), OWN_TOOLS),
    "n": (lambda count: count != 1, ONE_ANSWER),
    "response_format": (lambda shape: shape != {"type": "text"}, ONE_ANSWER),
    "modalities": (lambda kinds: kinds != ["text"], ONE_ANSWER),
    "audio": (bool, ONE_ANSWER),
    "logprobs": (bool, ONE_ANSWER),
    "stop": (bool, ONE_ANSWER),
}


class Address(BaseModel):
    url: str


class Part(BaseModel):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: Address | None = None


def _as_parts(content: object) -> object:
    if isinstance(content, str | None):
        return [{"type": "text", "text": content or ""}]
    return content


class Said(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[Part], Field(fail_fast=True), BeforeValidator(_as_parts)] = []
    tool_calls: Any = None
    function_call: Any = None

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (part.text or part.refusal for part in self.content)))

    @property
    def pictures(self) -> list[str]:
        return [part.image_url.url for part in self.content if part.image_url]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Asked(BaseModel):
    model_config = ConfigDict(extra="allow")

    messages: Annotated[list[Said], Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)]
    model: str | None = None
    user: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @property
    def others(self) -> dict[str, Any]:
        return {name: each for name, each in (self.model_extra or {}).items() if each is not None}

    @property
    def ignored(self) -> list[str]:
        return [name for name in self.others if name not in REFUSED]

    @property
    def instructions(self) -> str:
        texts = (each.text for each in self.messages if each.role in INSTRUCTING)
        return well_formed("\n\n".join(filter(None, texts)))

    async def conversation(self) -> list[Message]:
        """The messages that count, of which the last is the new one."""
        spoken = [each for each in enumerate(self.messages) if each[1].role not in INSTRUCTING]
        if not spoken or spoken[-1][1].role != "user":
            raise invalid("messages", tr("The last message must be the user's."))
        if self.user:
            spoken = spoken[-1:]
        if sum(len(said.pictures) for _, said in spoken) > MOST_IMAGES:
            raise invalid("messages", tr("A request may hold {most} images.", most=MOST_IMAGES))
        messages, turn = [], "sent-0"
        for index, said in spoken:
            # A history that is too long for the model loses whole turns.
            turn = f"sent-{index}" if said.role == "user" else turn
            messages.append(await _message(said, f"messages.{index}", turn))
        *earlier, new = messages
        return [*(each for each in earlier if each.text.strip() or each.images), new]


def read_body(body: bytes) -> Asked:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise invalid(None, tr("The body is not valid JSON: {why}.", why=error)) from None
    if not isinstance(fields, dict):
        raise invalid(None, tr("The body must be a JSON object."))
    try:
        asked = Asked.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(".".join(map(str, first["loc"])), first["msg"]) from None
    others = asked.others
    for name, (is_wanted, why) in REFUSED.items():
        if name in others and is_wanted(others[name]):
            raise unsupported(name, tr(why))
    if asked.user and not (len(asked.user) <= LONGEST_USER and asked.user.isprintable()):
        raise invalid("user", tr("It may have {most} printable characters.", most=LONGEST_USER))
    return asked


async def _message(said: Said, where: str, turn: str) -> Message:
    if said.role not in ("user", "assistant") or said.tool_calls or said.function_call:
        raise unsupported(where, tr(OWN_TOOLS))
    for part in said.content:
        if not (said.role == "user" if part.image_url else part.type in ("text", "refusal")):
            raise unsupported(where, tr("A part must be text, or a user's image_url."))
    images = tuple([await in_thread(_image, url, where) for url in said.pictures])
    return Message(
        "user" if said.role == "user" else "assistant", said.text, images=images, turn=turn
    )


def _image(url: str, where: str) -> Image:
    if not url.startswith("data:"):
        raise unsupported(where, tr("Raven fetches no address. Send the image as a data: URL."))
    try:
        return load_image(DataHandler().data_open(Request(url)).read())
    except ValueError:
        raise invalid(where, tr("The image's data: URL is damaged.")) from None
    except RavenError as error:
        raise invalid(where, str(error)) from None

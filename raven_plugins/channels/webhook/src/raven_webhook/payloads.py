"""The JSON that comes in and goes out. Both are signed with one key, so their types must differ."""

import json
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from raven_channels import MAX_ATTACHMENT_BYTES, Attachment, Undeliverable, WithAttachments
from raven_kernel import RavenError, tr

MAIN = "main"


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError(tr("must be printable characters"))
    return name


def _decoded(content: bytes) -> bytes:
    """Tools wrap base64 in lines. To skip any other sign would silently spoil the file."""
    try:
        return b64decode(content.translate(None, b"\r\n"), validate=True)
    except ValueError:
        raise ValueError(tr("must be base64")) from None


class _Exact(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _File(_Exact):
    name: str
    content: Annotated[bytes, AfterValidator(_decoded)]


class _Data(_Exact):
    conversation: Annotated[
        str, Field(min_length=1, max_length=200), AfterValidator(_printable)
    ] = MAIN
    text: str = ""
    files: list[_File] = []


class _Message(BaseModel):
    type: Literal["message"]
    data: _Data


def read_message(peer: str, id: str, body: bytes) -> WithAttachments:
    try:
        data = _Message.model_validate_json(body.removeprefix(b"\xef\xbb\xbf")).data
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:100] or "body"
        raise RavenError(f"{where}: {first['msg']}") from None
    if not (data.text.strip() or data.files):
        raise RavenError(tr("A message needs data.text or data.files."))
    files = tuple(Attachment.of(each.name, each.content) for each in data.files)
    chat = f"{peer}/{data.conversation}"
    return WithAttachments(data.text, chat, peer, name=peer, id=id, attachments=files)


def split_chat(chat: str) -> tuple[str, str]:
    """The peer and the conversation."""
    peer, _, conversation = chat.partition("/")
    return peer, conversation or MAIN


def write_reply(conversation: str, content: str | Path) -> bytes:
    text, files = (content, []) if isinstance(content, str) else ("", [_file(content)])
    data = {"conversation": conversation, "text": text, "files": files}
    return json.dumps({"type": "reply", "data": data}, separators=(",", ":")).encode()


def _file(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        content = file.read(MAX_ATTACHMENT_BYTES + 1)
    if len(content) > MAX_ATTACHMENT_BYTES:
        raise Undeliverable(
            tr("{name} is larger than {most:,} bytes.", name=path.name, most=MAX_ATTACHMENT_BYTES)
        )
    return {"name": path.name, "content": b64encode(content).decode()}

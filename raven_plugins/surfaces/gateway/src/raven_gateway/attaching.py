"""Brings an admitted message's files into the workspace, and tells the model of them."""

import asyncio
import re
from dataclasses import replace
from pathlib import PurePosixPath
from tempfile import mkdtemp

from raven_channels import MAX_ATTACHMENT_BYTES, Attachment
from raven_kernel import (
    Image,
    RavenError,
    TurnRequest,
    english,
    explain,
    in_thread,
    open_private,
    tr,
)
from raven_media import is_image, load_image

MOST_FILES = 10
SECONDS = 60
NAME_BYTES = 200


async def attach(request: TurnRequest, attachments: tuple[Attachment, ...]) -> TurnRequest:
    """A file that cannot be had costs the message nothing: the model is told why it is missing."""
    lines, images = [], list(request.images)
    deadline = asyncio.get_running_loop().time() + SECONDS
    for each in attachments[:MOST_FILES]:
        name = _plain_name(each.name)
        try:
            async with asyncio.timeout_at(deadline):
                content = await _read(each)
            path, image = await in_thread(_keep, request, name, content)
        except Exception as error:
            lines.append(f"<attachment name={name!r} missing={english(explain(error))!r}/>")
        else:
            images += [image] if image else []
            lines.append(f"<attachment name={name!r}{f' path={path!r}' if path else ''}/>")
    if more := len(attachments[MOST_FILES:]):
        lines.append(f"{more} more files were left out: a message may have {MOST_FILES}.")
    text = "\n\n".join(filter(None, [request.text, "\n".join(lines)]))
    return replace(request, text=text, images=tuple(images))


async def _read(attachment: Attachment) -> bytes:
    content = bytearray()
    async for piece in attachment.read():
        content += piece
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise RavenError(tr("it is larger than {most:,} bytes", most=MAX_ATTACHMENT_BYTES))
    return bytes(content)


def _keep(request: TurnRequest, name: str, content: bytes) -> tuple[str, Image | None]:
    """Its path from the workspace, and the picture if it is one. A guest's file is not stored."""
    image = load_image(content) if is_image(content) else None
    if request.actor.role != "owner":
        if image:
            return "", image
        raise RavenError(tr("a guest can send only pictures"))
    # The agent writes in the workspace too, so a link there must not lead the file elsewhere.
    (inbox := request.workspace / "inbox").mkdir(mode=0o700, exist_ok=True)
    if inbox.is_symlink():
        raise RavenError(tr("the workspace's inbox folder is a link"))
    path = inbox / mkdtemp(prefix="", dir=inbox) / name
    with open_private(path, "xb") as file:
        file.write(content)
    return str(path.relative_to(request.workspace)), image


def _plain_name(name: str) -> str:
    last = PurePosixPath(name.replace("\\", "/")).name
    plain = re.sub(r"[^\w .+()-]", "_", last).encode()[-NAME_BYTES:].decode(errors="ignore")
    return plain.lstrip(". -") or "file"

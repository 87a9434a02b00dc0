"""Brings an admitted message's files into the workspace, and tells the model of them."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from unicodedata import category, normalize

from raven_channels import MAX_ATTACHMENT_BYTES, Attachment
from raven_kernel import (
    Image,
    RavenError,
    TurnRequest,
    english,
    in_thread,
    open_private,
    tr,
)
from raven_media import is_image, load_image

MOST_FILES = 10
SECONDS = 60
NAME_BYTES = 200


@dataclass(frozen=True)
class Enclosure:
    """What the model gets of a message's files."""

    note: str
    images: tuple[Image, ...] = ()

    def added_to(self, request: TurnRequest, instead_of: str = "") -> TurnRequest:
        text = request.text.replace(instead_of, "").rstrip() if instead_of else request.text
        text = "\n\n".join(filter(None, [text, self.note]))
        return replace(request, text=text, images=(*request.images, *self.images))


def cut_short(attachments: tuple[Attachment, ...]) -> Enclosure:
    """Stands in while they are on their way, and stays if the process ends meanwhile."""
    names = (_plain_name(each.name) for each in attachments[:MOST_FILES])
    why = "Raven restarted during the download"
    return Enclosure("\n".join(_line({"name": name, "missing": why}) for name in names))


async def fetch(request: TurnRequest, attachments: tuple[Attachment, ...]) -> Enclosure:
    """A file that cannot be had costs the message nothing: the model is told why it is missing."""
    lines, images = [], []
    deadline = asyncio.get_running_loop().time() + SECONDS
    for each in attachments[:MOST_FILES]:
        facts = {"name": _plain_name(each.name)}
        try:
            async with asyncio.timeout_at(deadline):
                content = await _read(each)
            if request.actor.role == "owner":
                facts["path"] = await in_thread(_keep, request.workspace, facts["name"], content)
            elif not is_image(content):
                raise RavenError(tr("a guest can send only pictures"))
            if is_image(content):
                images.append(await in_thread(load_image, content))
        except Exception as error:
            facts["unseen" if "path" in facts else "missing"] = _why(error)
        lines.append(_line(facts))
    if more := len(attachments[MOST_FILES:]):
        lines.append(f"{more} more files were left out: a message may have {MOST_FILES}.")
    return Enclosure("\n".join(lines), tuple(images))


def _line(facts: dict[str, str]) -> str:
    return f"<attachment {' '.join(f'{k}={v!r}' for k, v in facts.items())}/>"


async def _read(attachment: Attachment) -> bytes:
    content = bytearray()
    async for piece in attachment.read():
        content += piece
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise RavenError(tr("it is larger than {most:,} bytes", most=MAX_ATTACHMENT_BYTES))
    return bytes(content)


def _why(error: Exception) -> str:
    """A library's words may quote a download's address, and the token in it."""
    if isinstance(error, RavenError):
        return english(str(error))
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


def _keep(workspace: Path, name: str, content: bytes) -> str:
    """Gives its path from the workspace."""
    # The agent writes in the workspace too, so a link there must not lead the file elsewhere.
    (inbox := workspace / "inbox").mkdir(mode=0o700, exist_ok=True)
    if inbox.is_symlink():
        raise RavenError(tr("the workspace's inbox folder is a link"))
    path = inbox / mkdtemp(prefix="", dir=inbox) / name
    with open_private(path, "xb") as file:
        file.write(content)
    return str(path.relative_to(workspace))


def _plain_name(name: str) -> str:
    last = PurePosixPath(name.replace("\\", "/")).name
    letters = normalize("NFC", last[-NAME_BYTES:])
    plain = "".join(c if category(c)[0] in "LMN" or c in " .+()-" else "_" for c in letters)
    return plain.encode()[-NAME_BYTES:].decode(errors="ignore").lstrip(". -") or "file"

"""Files, to and from the homeserver's media store."""

import mimetypes
import re
from collections.abc import AsyncIterator
from pathlib import Path

from raven_channels import MAX_ATTACHMENT_BYTES, Attachment, Undeliverable
from raven_kernel import Json, RavenError, in_thread, tr, well_formed
from raven_matrix.homeserver import Homeserver, path
from raven_matrix.reading import Content
from raven_matrix.writing import quiet

ADDRESS = re.compile(r"mxc://([\w\[][\w.:\]-]*)/([\w-]+)", re.ASCII)
MOST_UPLOAD_BYTES = 100_000_000
BYTES = "application/octet-stream"


def attachment(server: Homeserver, content: Content) -> Attachment:
    async def download(address: object) -> AsyncIterator[bytes]:
        if not (found := ADDRESS.fullmatch(str(address))):
            raise RavenError(tr("it is not in Matrix's media store"))
        where = path("media", "download", *found.groups(), api="client/v1")
        # A server may hand a download on to its storage. The token does not follow.
        async with server.stream("GET", where, follow_redirects=True) as response:
            async for piece in response.aiter_bytes():
                yield piece

    async def read() -> AsyncIterator[bytes]:
        if content.file is None:
            async for piece in download(content.url):
                yield piece
            return
        from raven_matrix.encryption import unlock_file

        locked = bytearray()
        async for piece in download(content.file.get("url")):
            locked += piece
            if len(locked) > MAX_ATTACHMENT_BYTES:
                text = tr("it is larger than {most:,} bytes", most=MAX_ATTACHMENT_BYTES)
                raise RavenError(text)
        yield await in_thread(unlock_file, bytes(locked), content.file)

    return Attachment(content.filename or content.body, read)


async def upload(server: Homeserver, file: Path, encrypted: bool) -> Json:
    """Gives the content of a message that has the file."""
    # A server cuts a larger upload off with no answer, which would look like a passing fault.
    config = await server.call("GET", path("media", "config", api="client/v1"))
    most = min(config.get("m.upload.size") or MOST_UPLOAD_BYTES, MOST_UPLOAD_BYTES)
    name, size = well_formed(file.name), file.stat().st_size
    if size > most:
        raise Undeliverable(tr("{name} is larger than {most:,} bytes.", name=name, most=most))
    data, keys = await in_thread(file.read_bytes), None
    kind, packing = mimetypes.guess_type(name)
    kind = BYTES if packing or not kind else kind
    if encrypted:
        from raven_matrix.encryption import lock_file

        data, keys = await in_thread(lock_file, data)
    headers = {"Content-Type": BYTES if encrypted else kind}
    stored = await server.call(
        "POST", path("upload", api="media/v3"), content=data, headers=headers
    )
    address = {"url": stored["content_uri"]}
    family = kind.partition("/")[0]
    content = {
        "msgtype": f"m.{family}" if family in ("image", "audio", "video") else "m.file",
        "body": name,
        "filename": name,
        "info": {"mimetype": kind, "size": size},
    }
    return quiet(content | ({"file": keys | address} if keys else address))

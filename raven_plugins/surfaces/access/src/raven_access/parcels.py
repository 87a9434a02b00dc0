"""Copies of the files in letters, so that what is sent is what was there when it was asked for."""

import asyncio
import os
import shutil
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from raven_access.state import state_of
from raven_channels import MAX_ATTACHMENT_BYTES
from raven_gateway import GATEWAY
from raven_kernel import REDACTOR, Raven, RavenError, ToolError, in_thread, open_private

FIRST_LOOK_SECONDS, LONGEST_PAUSE = 0.1, 600


@asynccontextmanager
async def packed(reals: list[str], raven: Raven) -> AsyncIterator[list[Path]]:
    """The copies, which go once no letter names them. Post the letter inside this."""
    state, key = state_of(raven), os.urandom(8).hex()
    state.packing.add(key)
    try:
        top = _folder(raven) / key
        yield [await in_thread(_copy, e, top / str(n), raven) for n, e in enumerate(reals)]
    finally:
        state.packing.discard(key)
        state.packed.set()


async def keep_tidy(raven: Raven) -> None:
    """Looks again, ever less often, while there are parcels."""
    packed, pause = state_of(raven).packed, FIRST_LOOK_SECONDS
    while True:
        left = True
        with suppress(RavenError, OSError):
            left = await _sweep(raven)
        try:
            async with asyncio.timeout(pause if left else None):
                await packed.wait()
        except TimeoutError:
            pause = min(pause * 2, LONGEST_PAUSE)
        else:
            packed.clear()
            pause = FIRST_LOOK_SECONDS


async def _sweep(raven: Raven) -> bool:
    """Whether any are left. A letter that has failed keeps its files, since it can be retried."""
    if not (top := _folder(raven)).exists():
        return False
    # In this order: a parcel that is no longer being packed has its letter in the outbox.
    if not (finished := set(os.listdir(top)) - state_of(raven).packing):
        return False
    letters = await raven.service(GATEWAY).mailbox.letters()
    needed = {file.parent.parent.name for each in letters for file in each.letter.files}
    for key in finished - needed:
        await in_thread(shutil.rmtree, top / key, ignore_errors=True)
    return bool(finished & needed)


def _copy(real: str, folder: Path, raven: Raven) -> Path:
    content = _read(real)
    text, redactor = content.decode(errors="replace"), raven.find(REDACTOR)
    if redactor and redactor.mask(text) != text:
        raise ToolError(f"{real} holds a secret, so nothing was sent. Send a copy without it.")
    with open_private(copy := folder / os.path.basename(real), "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return copy


def _read(real: str) -> bytes:
    def at_once(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

    try:
        with open(real, "rb", opener=at_once) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ToolError(f"{real} is not a plain file, so nothing was sent.")
            content = file.read(MAX_ATTACHMENT_BYTES + 1)
    except OSError as error:
        raise ToolError(f"{real} cannot be read ({error.strerror}), so nothing was sent.") from None
    if len(content) > MAX_ATTACHMENT_BYTES:
        raise ToolError(f"{real} is over {MAX_ATTACHMENT_BYTES:,} bytes, so nothing was sent.")
    return content


def _folder(raven: Raven) -> Path:
    return raven.home / "gateway" / "parcels"

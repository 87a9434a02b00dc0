"""The version of the interface that plugins are written against."""

import re
from pathlib import Path
from traceback import walk_tb

from raven_kernel.errors import RavenError
from raven_kernel.language import tr

KERNEL_API = "1.0"


def check_api(needed: object) -> None:
    """A plugin runs if its major number is the kernel's, and its minor one is not higher."""
    if not (isinstance(needed, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9})?", needed)):
        raise RavenError(tr('Its kernel_api must be text such as "{ours}".', ours=KERNEL_API))
    theirs, ours = _numbers(needed), _numbers(KERNEL_API)
    if theirs > ours or theirs[0] < ours[0]:
        mend = tr("Upgrade Raven.") if theirs > ours else tr("Upgrade the plugin.")
        text = tr(
            "It needs kernel API {needed}, and this Raven has {ours}.",
            needed=needed,
            ours=KERNEL_API,
        )
        raise RavenError(f"{text} {mend}")


def check_api_of_unimportable(error: BaseException) -> None:
    """A plugin for another kernel often fails at an import, before it can say what it needs."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>" and (file := Path(frame.f_code.co_filename)).exists():
            if stated := re.search(rb"""(?m)^kernel_api\b.*?= *["']([\d.]+)""", file.read_bytes()):
                check_api(stated[1].decode())
            return


def _numbers(version: str) -> tuple[int, int]:
    major, _, minor = version.partition(".")
    return int(major), int(minor or 0)

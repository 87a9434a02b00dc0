"""What a skill requires of the machine."""

import os
import shutil
import sys
from collections.abc import Mapping
from functools import cache

from raven_kernel import tr

SYSTEMS = {"macos": "darwin", "mac": "darwin", "osx": "darwin", "windows": "win32"}


class Machine:
    """As it is at one moment. Of one that is `elsewhere`, programs and system are not known."""

    def __init__(self, elsewhere: bool = False) -> None:
        self._elsewhere = elsewhere
        self._has = cache(lambda program: elsewhere or bool(shutil.which(program)))

    def lack(self, needs: Mapping[str, list[str]]) -> str | None:
        systems = [SYSTEMS.get(name.lower(), name.lower()) for name in needs.get("os", ())]
        if systems and sys.platform not in systems and not self._elsewhere:
            return tr("It runs only on {names}.", names=", ".join(needs["os"]))
        if missing := [name for name in needs.get("bins", ()) if not self._has(name)]:
            return tr("It needs these programs: {names}.", names=", ".join(missing))
        if (choice := needs.get("anyBins")) and not any(map(self._has, choice)):
            return tr("It needs one of these programs: {names}.", names=", ".join(choice))
        if missing := [name for name in needs.get("env", ()) if not os.environ.get(name)]:
            return tr("It needs these environment variables: {names}.", names=", ".join(missing))
        return None

"""Chooses a backend, and keeps the temp folder that its commands share."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress

from raven_kernel import Command, Finding, Process, Raven, ToolError, english, tr
from raven_process import Layout, Watch, Watched, shell, spawn
from raven_sandbox.backend import Backend, Unavailable

BACKENDS = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}


class Runner:
    def __init__(self, raven: Raven, wanted: str) -> None:
        self._home, self._wanted = raven.home, wanted
        self._backend: Backend | None = None
        self._temp = self._chosen = ""
        self._problems: dict[str, str] = {}
        for name in BACKENDS.get(sys.platform, ()) if wanted == "auto" else [wanted]:
            try:
                self._backend = _load(name)(raven)
                self._chosen = name
                break
            except Unavailable as error:
                self._problems[name] = str(error)

    def sandboxed(self) -> bool:
        return self._backend.upholds_policy() if self._backend else self._wanted != "auto"

    def finding(self) -> Finding:
        causes = "".join(f" ({name}: {why})" for name, why in self._problems.items())
        mend = ""
        if sys.platform == "linux" and "bubblewrap" in self._problems:
            mend = tr("Install bubblewrap, and let it make user namespaces.")
        elif self._wanted != "auto":
            mend = tr("Run: raven config unset plugins.sandbox.backend")
        if not self._backend and self._wanted != "auto":
            text = tr("The chosen sandbox cannot run here, so no command runs.")
            return Finding("sandbox", "problem", text + causes, mend)
        if not self._backend:
            text = tr("No sandbox can run here, so commands run on the host, and each asks first.")
        elif not self.sandboxed():
            text = tr(
                "{name} holds only part of the policy here, so each command asks first.",
                name=self._chosen,
            )
        else:
            return Finding("sandbox", "ok", self._chosen + causes)
        return Finding("sandbox", "warning", text + causes, mend)

    async def start(self, command: Command) -> Process:
        if not self._backend and self._wanted != "auto":
            why = english(self._problems[self._wanted])
            raise ToolError(
                f"The {self._wanted} sandbox cannot run here: {why}. "
                "Nothing was run. The setting is `backend` in [plugins.sandbox]."
            )
        try:
            if not self._backend:
                program = [shell(), "-c", command.line]
                return await spawn(program, command.folder, command.environment)
            if not os.path.isdir(self._temp):
                # If Raven made its home during a command, that would look planted.
                self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._temp = os.path.realpath(tempfile.mkdtemp(prefix="raven-"))
            layout = Layout(command.access)
            watch = Watch(layout, self._home)
            return Watched(await self._backend.start(command, layout, self._temp), watch)
        except OSError as error:
            raise ToolError(f"The command could not start: {error}") from None

    def close(self) -> None:
        if self._temp:
            # Go, for one, leaves read-only folders in its cache.
            for folder, names, _ in os.walk(self._temp):
                for path in (os.path.join(folder, name) for name in names):
                    with suppress(OSError):
                        if not os.path.islink(path):
                            os.chmod(path, 0o700)
            shutil.rmtree(self._temp, ignore_errors=True)


def _load(name: str) -> Callable[[Raven], Backend]:
    if name not in BACKENDS.get(sys.platform, ()):
        raise Unavailable(tr("it does not exist on {platform}", platform=sys.platform))
    if name == "bubblewrap":
        from raven_sandbox.bubblewrap import Bubblewrap

        return Bubblewrap
    if name == "landlock":
        from raven_sandbox.landlock import Landlock

        return Landlock
    from raven_sandbox.seatbelt import Seatbelt

    return Seatbelt

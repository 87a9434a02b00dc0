"""Holds the file tools to the shared policy, and to the very paths that it judged."""

import os

from raven_kernel import Ask, Deny, ToolError, Turn, well_formed
from raven_places import Places

MAX_PATH = 4096
OWN_TEMP = "Sandboxed commands have a /tmp of their own, which only a command can read or write."


class Policy:
    """A place is kept with a closing slash, so that `startswith` tells what is in it."""

    def __init__(self, turn: Turn) -> None:
        self._places = Places.of(turn)
        self._inside = _place(self._places.workspace)
        self._output = _place(self._places.output)
        self._judged: dict[str | None, str] = {}

    @classmethod
    def of(cls, turn: Turn) -> "Policy":
        policy: Policy | None = turn.state.get("files")
        if policy is None:
            policy = turn.state["files"] = cls(turn)
        return policy

    def judge(self, path: str | None, *, writes: bool) -> Deny | Ask | None:
        """The verdict on a path as the model wrote it."""
        if path and ("\0" in path or len(path) > MAX_PATH or path != well_formed(path)):
            return Deny(f"a path may hold {MAX_PATH} valid characters and no NUL.")
        if (real := self._places.resolve(path or ".")) is None:
            return Deny("a link in the path leads in a circle.")
        if writes and not self._places.is_writable_place(real):
            workspace = self._places.workspace
            hint = f" {OWN_TEMP}" * self._places.is_host_temp(real)
            return Deny(f"{real!r} is outside the workspace. Write under {workspace!r}.{hint}")
        if self._places.is_host_temp(real) and not os.path.lexists(real):
            mend = "Use a command, or keep the file in the workspace."
            return Deny(f"the file tools see no {real!r}. {OWN_TEMP} {mend}")
        verdict = self._places.judge(real, writes=writes)
        if not isinstance(verdict, Deny):
            self._judged[path] = real
        return verdict

    def admitted(self, path: str | None) -> str:
        """The real path that was judged, which is the only one that a tool may open."""
        # An approval can take long, and a folder may have become a link meanwhile.
        if (real := self._places.resolve(path or ".")) is None or real != self._judged.get(path):
            raise ToolError("it now leads somewhere else; try again")
        return real

    def admitted_to_write(self, path: str) -> str:
        if not os.path.basename(path):
            raise ToolError("the path must end in a file's name")
        return self.admitted(path)

    def contains(self, real: str) -> bool:
        return _place(real).startswith(self._inside)

    def is_tool_output(self, real: str) -> bool:
        return _place(real).startswith(self._output)

    def searches_skip(self, real: str) -> bool:
        """Whether a walk that comes upon this file or folder must pass it by."""
        return real.casefold() in self._places.unsearched

    def follow(self, link: str) -> str | None:
        """Where a link leads, if that may be read without asking."""
        real = self._places.resolve(link)
        return None if real is None or self._places.judge(real, writes=False) else real

    def relative(self, real: str) -> str:
        """The shortest path by which the model can name it again."""
        return real.removeprefix(self._inside)


def _place(real: str) -> str:
    return real.rstrip("/") + "/"

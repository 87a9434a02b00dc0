"""Where commands and file tools may go. Every judgement is of a real path."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from pydantic import BaseModel

from raven_kernel import Access, Ask, Deny, Level, Service, Turn, english, phrase, tr
from raven_places import lists
from raven_places.repositories import run_by_git

OWN = phrase("{path!r} is part of Raven's own settings and state.")
SECRET = phrase("{path!r} may hold credentials.")
HIDDEN = phrase("{path!r} is hidden by the settings.")
RUNS_LATER = phrase("{path!r} can make commands run later.")
OUTSIDE = phrase("{path!r} is outside the workspace.")
SKILL = phrase("{path!r} is part of your skills, which the model follows.")

READ_ONLY = Service[Callable[[], Iterable[str]]]("read_only")
"""Gives the real places of skills that lie outside `skills/` in Raven's home."""


class Settings(BaseModel):
    hidden: list[str] = []
    readable: list[str] = []
    writable: list[str] = []
    confine: bool = False


class Rule(NamedTuple):
    level: Level
    why: str = OUTSIDE


class Places:
    """One turn's rules. The deepest place decides, and at one depth a guard beats an opening.

    Guards are compared without case, as a Mac's disk does.
    """

    def __init__(self, turn: Turn) -> None:
        plugin = turn.raven.plugins.get("places")
        settings: Settings = (plugin and plugin.settings) or Settings()
        home = os.fspath(turn.raven.home)
        self.workspace = os.path.realpath(turn.workspace)
        self.output = _real(os.fspath(turn.output_folder), home)
        self._user = os.path.realpath(os.path.expanduser("~"))

        self._open: dict[str, Level] = {"/": "none" if settings.confine else "read"}
        self._open |= dict.fromkeys(_private(os.environ.get("TMPDIR")), "none")
        visible = [self._user] if self._user not in self._open else []
        if settings.confine:
            system = (*map(os.path.realpath, lists.SYSTEM), *self._in_home(lists.TOOLCHAINS))
            visible = list(filter(os.path.exists, system))
        readable, writable = self._named(settings.readable), self._named(settings.writable)
        self._open |= dict.fromkeys([self.workspace, *filter(os.path.exists, writable)], "write")
        for real in (*visible, *_python(os.environ.get("VIRTUAL_ENV")), *readable):
            if Access(self._open).level(real) == "none":
                self._open[real] = "read"
        self._chosen = frozenset(writable)

        stores, hidden = self._in_home(lists.CREDENTIALS), self._named(settings.hidden)
        linked = self._links_out_of(self._found(lists.CREDENTIALS).keys() - {*readable, *writable})
        further = (*chain(*linked.values()), *_kube_configs())
        secret = [real for real in stores if real != os.devnull]  # a history often leads there
        secret += [real for real in further if self._can_be_secret(real, home)]
        self._linked = {
            store: [real for real in reals if not any(_within(real, each) for each in hidden)]
            for store, reals in linked.items()
        }
        self._guards = dict.fromkeys(secret, Rule("none", SECRET))
        self._guards |= dict.fromkeys(hidden, Rule("none", HIDDEN))
        own = dict.fromkeys(
            (home, _real(os.fspath(turn.raven.config.file), home)), Rule("none", OWN)
        )
        own |= dict.fromkeys((f"{home}/skills", self.output), Rule("read", OWN))
        own |= {real: Rule("read", OWN) for real in _python(None) if real.startswith(f"{home}/")}
        for real in (*readable, *writable):
            if _within(real, home) and real != self.workspace:
                self._open.pop(real, None)
            elif real in writable:
                self._guards.pop(real, None)
            elif guard := next((v for k, v in self._guards.items() if _within(real, k)), None):
                self._guards[real] = Rule("read", guard.why)
        self._guards |= own
        self._folded = {real.casefold(): rule for real, rule in self._guards.items()}
        for real in sorted((turn.raven.find(READ_ONLY) or list)()):
            self._keep_read_only(real, home)

    @classmethod
    def of(cls, turn: Turn) -> "Places":
        places: Places | None = turn.state.get("places")
        if places is None:
            places = turn.state["places"] = cls(turn)
        return places

    def resolve(self, path: str) -> str | None:
        """The real path, from the workspace. `None` if a link in it leads in a circle."""
        path = os.path.join(self.workspace, os.path.expanduser(path))
        # `realpath` gives up at a circle, and leaves the links after it unresolved.
        real = os.path.realpath(path)
        if real != path and real != os.path.realpath(real):
            return None
        return real

    def judge(self, real: str, *, writes: bool) -> Deny | Ask | None:
        """`None` if it is allowed already, and `Deny` if it can never be."""
        level, why = self._rule(real)
        if level == "read" and not writes:
            return None
        if writes and why == OUTSIDE and self._runs_later(real):
            why = RUNS_LATER
        elif level == "write":
            return None
        reason = tr(why, path=real)
        if why == OWN:
            return Deny(english(reason))
        return Ask(reason, f"{'write' if writes else 'read'}:{real}")

    def access(
        self, *, network: bool = False, read: Collection[str] = (), write: Iterable[str] = ()
    ) -> Access:
        """The defaults and these granted real paths. A grant lifts no guard that lies below it.

        It names a guarded path that is missing, or a link, if a command could put a file there.
        """
        write = [real for real in write if self._rule(real).why != OWN]
        opened = self._open.copy()
        opened |= dict.fromkeys(write, "write")
        writable = tuple(os.path.join(k, "") for k, level in opened.items() if level == "write")
        places = opened | {
            real: rule.level
            for real, rule in self._guards.items()
            if real not in write and (f"{real}/".startswith(writable) or os.access(real, os.F_OK))
        }
        access = Access(places, network)
        linked = (real for store in (*read, *write) for real in self._linked.get(store, ()))
        for real in (*read, *(real for real in linked if self._rule(real).why == SECRET)):
            if self._rule(real).why != OWN and access.level(real) == "none":
                places[real] = "read"
        for real in self._run_later({self.workspace, *self._chosen, *write}):
            exposed = real not in write and f"{real}/".startswith(writable)
            if exposed and access.level(real) == "write":
                places[real] = "read"
        return access

    def is_writable_place(self, real: str) -> bool:
        """Whether it lies in the workspace or in a `writable` place, guarded or not."""
        return Access(self._open).level(real) == "write"

    def is_host_temp(self, real: str) -> bool:
        """Whether it is in the part of /tmp that sandboxed commands do not share."""
        return real.startswith("/tmp/") and self._rule(real) == Rule("none")

    @cached_property
    def unsearched(self) -> frozenset[str]:
        """What a walk must pass by, in folded case."""
        private = (real.casefold() for real, level in self._open.items() if level == "none")
        return frozenset((*private, *(k for k, v in self._folded.items() if v.level == "none")))

    def _keep_read_only(self, real: str, home: str) -> None:
        """It opens nothing that is hidden or secret, and no more of Raven's home than itself."""
        rule = self._rule(real)
        if rule.why in (SECRET, HIDDEN, SKILL) or rule == Rule("read", OWN) or _within(home, real):
            return
        # Somebody who works among their skills may approve changes to them.
        why = SKILL if _within(self.workspace, real) else OWN
        self._guards[real] = self._folded[real.casefold()] = Rule("read", why)

    def _rule(self, real: str) -> Rule:
        while True:
            if guard := self._folded.get(real.casefold()):
                return guard
            if level := self._open.get(real):
                return Rule(level)
            real = real.rpartition("/")[0] or "/"

    def _runs_later(self, real: str) -> bool:
        if real in self._chosen:
            return False
        guarded = self._run_later({self.workspace, *self._chosen})
        return "/.git/" in f"{real.casefold()}/" or any(_within(real, each) for each in guarded)

    def _run_later(self, tops: Iterable[str]) -> list[str]:
        """Looked for anew each time, since a turn's commands make repositories."""
        found = self._in_home(lists.RUN_LATER)
        for path in (path for top in tops if os.path.isdir(top) for path in run_by_git(top)):
            found += [path, os.path.realpath(path)] if os.path.islink(path) else [path]
        return [real for real in found if real not in self._chosen]

    def _links_out_of(self, stores: Iterable[str]) -> dict[str, list[str]]:
        """Where the links directly in each store lead, as a dotfile manager makes them."""
        found = {}
        for store in stores:
            with suppress(OSError), os.scandir(store) as entries:
                reals = (os.path.realpath(each) for each in entries if each.is_symlink())
                found[store] = [real for real in reals if not _within(real, store)]
        return found

    def _can_be_secret(self, real: str, home: str) -> bool:
        """No link may hide the user's whole home, or turn a part of Raven's into one that asks."""
        if real in ("/", os.devnull) or _within(self._user, real):
            return False
        has_workspace = self.workspace.startswith(f"{home}/")
        return not _within(real, home) or (has_workspace and _within(real, self.workspace))

    def _named(self, paths: Iterable[str]) -> list[str]:
        return [real for path in paths if (real := self.resolve(path))]

    def _in_home(self, names: tuple[str, ...]) -> list[str]:
        """Each name's path, and where it leads: dotfiles are often links into a repository."""
        return list(_paths(self._user, names) | self._found(names))

    def _found(self, names: tuple[str, ...]) -> dict[str, None]:
        """The same, for the few that the home folder may hold."""
        paths = _paths(self._user, names)
        held = [p for p, top in paths.items() if self._present is None or top in self._present]
        return dict.fromkeys((*held, *(_real(path, self._user) for path in held)))

    @cached_property
    def _present(self) -> frozenset[str] | None:
        with suppress(OSError):
            return frozenset(os.listdir(self._user))
        return None


def _kube_configs() -> list[str]:
    paths = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    reals = (os.path.realpath(os.path.expanduser(path)) for path in paths)
    return [real for real in reals if not os.path.isdir(real)]


@cache
def _paths(user: str, names: tuple[str, ...]) -> dict[str, str]:
    """Each name's path, with the entry of the home folder that it lies in."""
    return {os.path.join(user, name): name.partition("/")[0] for name in names}


def _real(path: str, real_folder: str) -> str:
    """Quicker than `realpath` for a path in a real folder that has no link, as is usual."""
    part = path
    while part.startswith(f"{real_folder}/") and not (part.endswith("/..") or os.path.islink(part)):
        part = part.rpartition("/")[0]
    return path if part == real_folder else os.path.realpath(path)


def _within(real: str, folder: str) -> bool:
    return f"{real}/".casefold().startswith(f"{folder}/".casefold())


@cache
def _private(temp: str | None) -> tuple[str, ...]:
    known = lists.PRIVATE_ON_MAC if sys.platform == "darwin" else lists.PRIVATE
    return tuple({os.path.realpath(path) for path in (*known, temp) if path} - {"/"})


@cache
def _python(active: str | None) -> tuple[str, ...]:
    paths = (sys.prefix, sys.base_prefix, active)
    return tuple(sorted({os.path.realpath(path) for path in paths if path}))

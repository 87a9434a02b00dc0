"""Where the file tools may go. Every judgement is of a real path, with its links resolved."""

import os
from collections.abc import Iterable
from functools import cached_property

from raven_kernel import Ask, Deny, ToolError, Turn, well_formed

MAX_PATH = 4096

# These two are relative to the user's home.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".vault-token", ".config/rclone"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".pgpass", ".my.cnf"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".cache/huggingface/token"),
    *(".terraform.d/credentials.tfrc.json", ".claude/.credentials.json", ".codex/auth.json"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history"),
)
RUN_LATER = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".cshrc", ".tcshrc", ".config/fish"),
    *(".gitconfig", ".config/git", ".vimrc", ".config/nvim", ".tmux.conf", ".local/bin", "bin"),
    *(".xprofile", ".xinitrc", ".config/autostart", ".config/systemd", "Library/LaunchAgents"),
)
# They hold every process's environment and memory.
SYSTEM = ("/proc", "/sys")


class Policy:
    """One turn's rules.

    A place is kept with a closing slash, so that `startswith` tells what lies in it. Guarded places
    are compared without case, as a Mac's disk does.
    """

    def __init__(self, turn: Turn) -> None:
        self.workspace = os.path.realpath(turn.workspace)
        self._inside = _place(self.workspace)
        self._output = _place(os.path.realpath(turn.output_folder))
        self._home = _guarded(os.fspath(turn.raven.home))
        self._settings = _guarded(os.path.realpath(turn.raven.config.file))
        self._secrets = (*_in_folder("~", CREDENTIALS), *map(_guarded, SYSTEM))
        self._unsearched = {self._home, self._settings, *self._secrets}
        inside = self._inside.casefold()
        self._works_in_home = inside != self._home and inside.startswith(self._home)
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
        if (real := self._resolve(path)) is None:
            return Deny("a link in the path leads in a circle.")
        verdict = self.judge_write(real) if writes else self.judge_read(real)
        if not isinstance(verdict, Deny):
            self._judged[path] = real
        return verdict

    def judge_read(self, real: str) -> Deny | Ask | None:
        if self.is_tool_output(real):
            return None
        if verdict := self._judge_guarded(real):
            return verdict
        return None if self.contains(real) else Ask(f"{real!r} is outside the workspace.")

    def judge_write(self, real: str) -> Deny | Ask | None:
        if not self.contains(real):
            return Deny(f"{real!r} is outside the workspace. Write under {self.workspace!r}.")
        if verdict := self._judge_guarded(real):
            return verdict
        if "/.git/" in _guarded(real) or _guarded(real).startswith(self._run_later):
            return Ask(f"{real!r} can make commands run later.")
        return None

    def admitted(self, path: str | None) -> str:
        """The real path that was judged, which is the only one that a tool may open."""
        # An approval can take long, and a folder may have become a link meanwhile.
        if (real := self._resolve(path)) is None or real != self._judged.get(path):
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
        return _guarded(real) in self._unsearched

    def follow(self, link: str) -> str | None:
        """Where a link leads, if that may be read without asking."""
        real = _real(link)
        return None if real is None or self.judge_read(real) else real

    def relative(self, real: str) -> str:
        """The shortest path by which the model can name it again."""
        return real.removeprefix(self._inside)

    def _resolve(self, path: str | None) -> str | None:
        return _real(os.path.join(self.workspace, os.path.expanduser(path or ".")))

    def _judge_guarded(self, real: str) -> Deny | Ask | None:
        place = _guarded(real)
        exempt = self._works_in_home and self.contains(real)
        if place == self._settings or (place.startswith(self._home) and not exempt):
            return Deny(f"{real!r} is part of Raven's own settings and state.")
        if place.startswith(self._secrets):
            return Ask(f"{real!r} may hold credentials.")
        return None

    @cached_property
    def _run_later(self) -> tuple[str, ...]:
        return *_in_folder("~", RUN_LATER), *_in_folder(self.workspace, (".git", ".git/hooks"))


def _real(path: str) -> str | None:
    """`realpath` gives up at a circle of links, and leaves the links after it unresolved."""
    real = os.path.realpath(path)
    return real if real == path or real == os.path.realpath(real) else None


def _place(real: str) -> str:
    return real.rstrip("/") + "/"


def _guarded(real: str) -> str:
    return _place(real).casefold()


def _in_folder(folder: str, names: Iterable[str]) -> list[str]:
    """Each name's place, and where it leads: dotfiles are often links into a repository."""
    start = _place(os.path.realpath(os.path.expanduser(folder)))
    paths = [start + name for name in names]
    paths += [os.path.realpath(path) for path in paths if os.access(path, os.F_OK)]
    return [_guarded(path) for path in paths]

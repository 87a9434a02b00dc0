"""What a parsed command does: never allowed, destroys work, or only reads. Each name says why."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from raven_kernel import phrase
from raven_permissions.rules import Words
from raven_permissions.script import Script

DISK = r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|md|dm-|mapper/)"
EVERYTHING = r"/+(\*|\.|bin|boot|etc|home|lib|lib64|root|sbin|usr|var|Users)?/*\*?|~/*\*?"
GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")


@dataclass(frozen=True)
class Simple:
    """`program` is without its folder, and for git it includes the subcommand."""

    program: str
    arguments: Words
    folder: str

    @classmethod
    def of(cls, words: Words, folder: str = "/") -> "Simple":
        program, arguments = os.path.basename(words[0] or ""), words[1:]
        if program != "git":
            return cls(program, arguments, folder)
        while arguments and (arguments[0] or "").startswith("-"):
            arguments = arguments[2 if arguments[0] in GIT_VALUED else 1 :]
        program = f"git {arguments[0] or '?'}" if arguments else program
        return cls(program, arguments[1:], folder)

    def has(self, *options: str) -> bool:
        """A short option may be in a cluster, and a long one cut short."""
        for word in self.arguments:
            if word == "--":
                break
            for option in options if word and word.startswith("-") else ():
                assert word
                if word.startswith("--") and option.startswith(word.partition("=")[0]):
                    return True
                if len(option) == 2 and not word.startswith("--") and option[1] in word:
                    return True
        return False

    def takes(self, pattern: str) -> bool:
        return any(word and re.fullmatch(pattern, word) for word in self.arguments)

    @property
    def open_ended(self) -> bool:
        return None in self.arguments or self.takes(r".*[*?].*")


Tests = Mapping[str, Callable[[Simple], bool]]

FORBIDDEN: Tests = {
    "it formats or wipes a disk": lambda c: (
        (c.program.startswith("mkfs") and (c.open_ended or c.takes("/dev/.*")))
        or (
            c.program in ("wipefs", "blkdiscard", "shred", "mke2fs", "tee") and c.takes(f"{DISK}.*")
        )
        or (c.program == "dd" and c.takes(f"of={DISK}.*"))
    ),
    "it shuts the machine down": lambda c: (
        c.program in ("shutdown", "reboot", "halt", "poweroff")
        or (c.program == "systemctl" and c.takes("reboot|poweroff|halt"))
    ),
    "it wrecks the system or the home folder": lambda c: (
        c.program in ("rm", "chmod", "chown")
        and c.has("-r", "-R", "--recursive")
        and c.takes(f"{EVERYTHING}|{re.escape(os.path.expanduser('~'))}/*\\*?")
    ),
}
DESTRUCTIVE: Tests = {
    phrase("it deletes whole folders"): lambda c: (
        c.program == "rm" and c.has("-r", "-R", "--recursive")
    ),
    phrase("it deletes files that it does not name"): lambda c: (
        (c.program in ("rm", "unlink") and c.open_ended)
        or (c.program == "find" and c.takes("-delete"))
        or (c.program == "rsync" and c.takes("--del.*|--remove-source-files"))
    ),
    phrase("it wipes a file"): lambda c: (
        c.program in ("shred", "truncate") or (c.program == "dd" and c.takes("of=(?!/dev/null).*"))
    ),
    phrase("it discards uncommitted work"): lambda c: (
        (c.program == "git reset" and (c.has("--hard", "--merge") or None in c.arguments))
        or (c.program == "git clean" and not c.takes("-[dfqxX]*n[dfqxX]*|--dry-run"))
        or (c.program == "git checkout" and _checks_out_files(c))
        or (
            c.program == "git restore"
            and (c.has("-W", "--worktree") or not c.has("-S", "--staged"))
        )
        or (
            c.program in ("git switch", "git rm", "git worktree", "git submodule")
            and c.has("-f", "--force", "--discard-changes")
        )
        or (c.program == "git stash" and c.takes("drop|clear") and not c.has("-m"))
    ),
    phrase("it discards history"): lambda c: (
        (
            c.program == "git push"
            and (
                c.has("-f", "-d", "--force-with-lease", "--delete", "--mirror", "--prune")
                or c.takes("[+:].+")
            )
        )
        or (c.program == "git branch" and c.has("-D", "-M", "-f", "--force"))
        or (c.program in ("git checkout", "git switch") and c.has("-B", "-C", "--force-create"))
        or (c.program == "git reflog" and c.takes("expire|delete"))
        or (c.program == "git gc" and c.has("--prune"))
        or (c.program == "git update-ref" and c.has("-d"))
        or c.program in ("git filter-branch", "git filter-repo", "git prune", "git ?")
    ),
}
READERS = {
    *("basename", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "false"),
    *("head", "id", "jq", "ls", "nl", "pwd", "readlink", "realpath", "stat", "tail", "tr", "true"),
    *("grep", "uname", "wc", "which", "whoami", "git status"),
    *("git blame", "git diff", "git log", "git ls-files", "git rev-parse", "git show"),
}  # fmt: skip


def forbidden(script: Script) -> str | None:
    if script.forks_itself:
        return "it is a fork bomb"
    if any(re.match(DISK, target or "") for target in script.written):
        return "it writes over a disk"
    return _first(FORBIDDEN, script.all, "/")


def destructive(commands: list[Words], folder: str) -> str | None:
    return _first(DESTRUCTIVE, commands, folder)


def only_reads(script: Script) -> bool:
    plain = not (script.unclear or script.written or script.sets_variables)
    return plain and all(_reads(words) for words in script.all)


def _reads(words: Words) -> bool:
    command = Simple.of(words)
    if "/" in (words[0] or "") or None in words:
        return False
    if command.program == "find":
        return not command.takes("-(delete|exec|ok|fprint|fls).*")
    if command.program.startswith("git "):
        return command.program in READERS and "-c" not in words and not command.has("--output")
    return command.program in READERS


def _checks_out_files(command: Simple) -> bool:
    """After a `cd` the file is not found here, but a branch seldom ends as a file does."""
    if command.has("-f", "--force"):
        return True
    operands = [word for word in command.arguments if not (word or "").startswith("-")]
    files = command.takes(r"--|\.|.*[*/]|.*\.([ch]|[A-Za-z]{2,})") or len(operands) > 1
    files |= any(
        not each or os.path.lexists(os.path.join(command.folder, each)) for each in operands
    )
    return files and not command.has("-b", "-B", "--track")


def _first(tests: Tests, commands: list[Words], folder: str) -> str | None:
    simples = [Simple.of(words, folder) for words in commands]
    return next((why for why, applies in tests.items() if any(map(applies, simples))), None)

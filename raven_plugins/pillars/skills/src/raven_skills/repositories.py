"""Takes files from a git repository with no checkout, so that no hook or filter runs."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from raven_kernel import ConfigError, RavenError, tr
from raven_skills.archives import MAX_BYTES, too_large

SECONDS = 300
PROTOCOLS = "https:http:ssh:git:file"
OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*?)(?:SKILL\.md)?")


def archive(url: str, ref: str, subfolder: str, scratch: Path) -> Path:
    """A zip of that subfolder, under its path in the repository."""
    git, file = scratch / "git", scratch / "source.zip"
    _git(scratch, "init", "--quiet", "--bare", "--template=")
    (git / "info").mkdir(exist_ok=True)
    (git / "info/attributes").write_text("* -filter -export-ignore -export-subst\n")
    _git(scratch, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, ref)
    _git(scratch, "archive", "--format=zip", "-0", "-o", str(file), "FETCH_HEAD", "--", subfolder)
    return file


def _git(scratch: Path, *arguments: str) -> None:
    environment = {k: v for k, v in os.environ.items() if k not in OF_ANOTHER_REPOSITORY}
    environment |= {"GIT_ALLOW_PROTOCOL": PROTOCOLS, "GIT_DIR": str(scratch / "git")}
    settings = ("-c", f"core.hooksPath={os.devnull}", "-c", "maintenance.auto=false")
    try:
        process = subprocess.Popen(
            ["git", *settings, "--literal-pathspecs", *arguments],
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError:
        raise ConfigError(tr("Install git, or give a folder or a zip.")) from None
    with process:
        try:
            said = _wait(process, scratch)
        finally:
            process.kill()
    if process.returncode:
        why = re.sub(r"//[^/@\s]+@", "//", said.decode(errors="replace")).strip()[-500:]
        raise RavenError(tr("git failed: {why}", why=why))


def _wait(process: subprocess.Popen[bytes], scratch: Path) -> bytes:
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)[1]
        with suppress(FileNotFoundError):  # git renames its files as it goes
            if sum(each.lstat().st_size for each in scratch.rglob("*")) > 2 * MAX_BYTES:
                raise too_large()
    raise RavenError(tr("git took more than {seconds} s.", seconds=SECONDS))

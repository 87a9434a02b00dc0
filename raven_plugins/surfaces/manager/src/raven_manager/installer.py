"""Runs pip or uv on Raven's own environment, with Raven's distributions held in place."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from raven_kernel import RavenError, tr
from raven_manager.distributions import Distributions, all_needs, normal, scan
from raven_manager.ours import KERNEL, Source, is_ours, members
from raven_manager.targets import Target

PREFIX = Path(sys.prefix)
CONSTRAINTS, OVERRIDES = "constraints.txt", "overrides.txt"


class Installer:
    """It works in a folder of its own, so that no project's files can steer pip or uv."""

    def __init__(self, folder: Path, installed: Distributions) -> None:
        self.folder, self.installed = folder, installed
        self.pipx = shutil.which("pipx") if (PREFIX / "pipx_metadata.json").exists() else None
        has_pip, uv = find_spec("pip") is not None, shutil.which("uv")
        by_uv = (installed[KERNEL].read_text("INSTALLER") or "").strip() == "uv"
        self.is_uv = not has_pip or bool(uv and by_uv)
        if not self.is_uv:
            self._program = [sys.executable, "-m", "pip"]
        elif uv:
            self._program = [os.path.abspath(uv), "pip"]
        elif self.pipx:
            self._program = [self.pipx, "runpip", PREFIX.name]
        else:
            raise RavenError(
                tr(
                    "Raven's environment has no pip, and uv is not on the PATH. "
                    "Put it there, or run: {python} -m ensurepip",
                    python=sys.executable,
                )
            )

    def hold(self, source: Source | None, targets: Sequence[Target]) -> None:
        """Leave the installer no reason to ask an index for our names, or to break what we need."""
        source = source or Source("tree", (self.folder / "no-source").as_uri())
        installed = scan()
        ours = list(filter(is_ours, installed))
        lines = {
            f"{need.name}{need.specifier}"
            for need in all_needs(ours, installed)
            if need.specifier and not is_ours(normal(need.name))
        }
        lines |= {f"{name}=={installed[name].version}" for name in ours}
        lines |= {
            f"{name} @ {source.url_of(member)}"
            for name, member in members().items()
            if name not in installed and name not in (target.name for target in targets)
        }
        (self.folder / CONSTRAINTS).write_text("\n".join(sorted(lines)), "utf-8")
        (self.folder / OVERRIDES).write_text(overrides_of(ours), "utf-8")

    def replaced(self, targets: Sequence[Target], upgrade: bool) -> list[str]:
        """Which of ours `install` would replace. Only pip can, since uv does not see them."""
        if self.is_uv or all(is_ours(target.name or "") for target in targets):
            return []
        self.run(
            [*self._install_command(targets, upgrade), "--dry-run", "--report=plan"], quiet=True
        )
        plan = json.loads((self.folder / "plan").read_bytes())
        names = (normal(each["metadata"]["name"]) for each in plan["install"])
        return [name for name in names if is_ours(name) and name in self.installed]

    def install(self, targets: Sequence[Target], upgrade: bool) -> None:
        self.run(self._install_command(targets, upgrade))

    def uninstall(self, names: Sequence[str], quiet: bool = False) -> None:
        self.run(
            [*self._program, "uninstall", *(() if self.is_uv else ["--yes"]), *names], quiet=quiet
        )

    @property
    def holding_variables(self) -> dict[str, str]:
        """For a pip or uv that another program runs once all that is needed is installed."""
        overrides = f"{os.environ.get('UV_OVERRIDE', '')} {(self.folder / OVERRIDES).as_uri()}"
        return {"UV_OVERRIDE": overrides.strip()}

    def run(
        self, command: Sequence[str], variables: Mapping[str, str] = {}, quiet: bool = False
    ) -> None:
        # A member's workspace would otherwise have uv install its neighbours anew.
        environment = {**os.environ, **variables, "UV_PYTHON": sys.executable, "UV_NO_SOURCES": "1"}
        if self.pipx:
            environment["PIPX_HOME"] = str(PREFIX.parents[1])
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE if quiet else sys.stderr,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if done.returncode:
            sys.stderr.write(done.stdout or "")
            raise RavenError(tr("The installer failed; its own words are above."))

    def _install_command(self, targets: Sequence[Target], upgrade: bool) -> list[str]:
        command = [*self._program, "install", "--constraint", CONSTRAINTS]
        command += ["--override", OVERRIDES] if self.is_uv else []
        if upgrade and self.is_uv and all(target.name for target in targets):
            command += [f"--upgrade-package={target.name}" for target in targets]
        elif upgrade:
            command.append("--upgrade")
        return [*command, *(word for target in targets for word in target.arguments)]


def overrides_of(names: Sequence[str]) -> str:
    """Hides these from uv, which looks up every name that it resolves, installed or not."""
    return "".join(f"{name} ; sys_platform == 'never'\n" for name in names)


@contextmanager
def installer_for(installed: Distributions) -> Iterator[Installer]:
    with TemporaryDirectory(prefix="raven-plugins-") as folder:
        yield Installer(Path(folder), installed)

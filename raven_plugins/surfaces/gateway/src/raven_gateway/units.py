"""Describes the gateway to a service manager: systemd, or launchd."""

import math
import os
import plistlib
import re
import shlex
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from raven_gateway.settings import Settings
from raven_kernel import ConfigError, Raven, tr

MARGIN_SECONDS = 10
# launchd reads no file of variables, so a shell does, in the same way under both managers.
WITH_VARIABLES = 'set -a; if [ -f "$0" ]; then . "$0"; fi; exec "$@"'
FOR_RAVEN = re.compile(r"^RAVEN_(?!HOME$)|_API_(KEY|BASE)$|_BASE_URL$|_AUTH_TOKEN$|_PROXY$", re.I)


class Unit:
    """`text` is the file, and `steps` are the commands that start it."""

    path: Path
    text: str
    steps: list[str]

    def __init__(self, raven: Raven, command: Sequence[str]) -> None:
        self._tree = raven.config.tree
        self.variables_file = raven.home / "secrets" / "gateway" / "environment"
        self._command = ["/bin/sh", "-c", WITH_VARIABLES, str(self.variables_file), *command]
        self._environment = {
            "RAVEN_HOME": str(raven.home),
            "PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))),
        }
        for word in (*self._command, *self._environment.values()):
            if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", word):
                text = tr("{word!r} has a character that no service file can hold.", word=word)
                raise ConfigError(text)
        settings = raven.config.plugin_settings("gateway", Settings)
        self._stop_seconds = math.ceil(min(settings.stop_seconds, 10**9)) + MARGIN_SECONDS
        usual = raven.home == (Path.home() / ".raven").resolve()
        mark = "" if usual else f"-{sha256(os.fsencode(raven.home)).hexdigest()[:8]}"
        self._describe(f"raven-gateway{mark}")

    def shell_variables(self) -> list[str]:
        """The names of those that Raven has here, and that the service will lack."""
        named = set(re.findall(r"\$\{([A-Za-z_]\w*)\}", str(self._tree)))
        named -= {"HOME", "USER", *self._environment}
        return sorted(name for name in os.environ if name in named or FOR_RAVEN.search(name))

    def _describe(self, name: str) -> None:
        raise NotImplementedError


class Systemd(Unit):
    def _describe(self, name: str) -> None:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = folder / "systemd" / "user" / f"{name}.service"
        # Only a command line expands variables.
        command = " ".join(_quoted(word).replace("$", "$$") for word in self._command)
        lines = [
            "[Unit]",
            "Description=Raven gateway",
            "",
            "[Service]",
            f"ExecStart={command}",
            'ExecReload=/bin/sh -c "kill -HUP $$MAINPID"',
            *(f"Environment={_quoted('='.join(each))}" for each in self._environment.items()),
            "Restart=on-failure",
            "RestartSec=5",
            "# Status 2 is a fault in the settings, which no restart mends.",
            "RestartPreventExitStatus=2",
            "# Running tools must outlast the drain, so SIGTERM goes to the gateway alone.",
            "KillMode=mixed",
            f"TimeoutStopSec={self._stop_seconds}",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        self.text = "\n".join(lines) + "\n"
        self.steps = [
            "systemctl --user daemon-reload",
            f"systemctl --user enable --now {name}",
            "loginctl enable-linger",
        ]


class Launchd(Unit):
    def _describe(self, name: str) -> None:
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
        job = {
            "Label": name,
            "ProgramArguments": self._command,
            "EnvironmentVariables": self._environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": self._stop_seconds,
        }
        self.text = plistlib.dumps(job).decode()
        self.steps = [f"launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(self.path))}"]


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

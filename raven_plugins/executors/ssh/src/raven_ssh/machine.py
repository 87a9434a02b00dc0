"""One machine, reached by the system's OpenSSH client."""

import os
import shutil
from pathlib import Path

from raven_kernel import Access, Command, Finding, Notice, Process, Raven, ToolError, phrase, tr
from raven_process import Client, Remote
from raven_ssh.settings import MachineSettings

LOGIN_SECONDS = 60
# On the command line, these outrank the user's ssh_config.
OPTIONS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "UpdateHostKeys": "no",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ClearAllForwardings": "yes",
    "Tunnel": "no",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "ControlPath": "none",
    "ConnectTimeout": "15",
    "ServerAliveInterval": "15",
    "LogLevel": "ERROR",
}
# The client gets no more, because SendEnv could pass it on.
CLIENT_VARIABLES = ("HOME", "USER", "SHELL", "TMPDIR", "SSH_AUTH_SOCK", "KRB5CCNAME")
# The client's own words hold addresses and paths, so the model gets these in their place.
CAUSES = {
    "Host key verification failed": phrase("its host key is unknown or has changed"),
    "Permission denied": phrase("it refused the login"),
    "Could not resolve": phrase("its address was not found"),
    "Connection refused": phrase("it refused the connection"),
    "timed out": phrase("it did not answer"),
}


class Machine:
    sandboxed = False
    elsewhere = True

    def __init__(self, name: str, settings: MachineSettings, raven: Raven) -> None:
        self.description = settings.description
        self._name, self._settings, self._raven = name, settings, raven

    async def start(self, command: Command) -> Process:
        path = Connection.search_path(command.access)
        if not (program := shutil.which("ssh", path=path)):
            raise ToolError("The program ssh was not found. Install the OpenSSH client.")
        connection = Connection(self._name, self._raven)
        environment = {name: os.environ[name] for name in CLIENT_VARIABLES if name in os.environ}
        await connection.open(
            [program, *self._arguments(), "exec sh"], environment | {"PATH": path}
        )
        # A login starts in the home folder.
        first, slash, rest = self._settings.folder.partition("/")
        folder = f"./{rest}" if first == "~" else first + slash + rest
        return await Remote.start(connection, command, folder, seconds=LOGIN_SECONDS)

    async def finding(self, probe: bool) -> Finding:
        settings, subject = self._settings, f"ssh.{self._name}"
        mend = tr("Check [plugins.ssh.machines.{name}].", name=self._name)
        access = Access({str(self._raven.workspace): "write"})
        if not shutil.which("ssh", path=Connection.search_path(access)):
            text = tr("The program ssh was not found.")
            return Finding(subject, "problem", text, tr("Install the OpenSSH client."))
        for path in filter(None, (settings.key, settings.known_hosts, settings.config)):
            if not os.path.exists(file := self._locate(path)):
                return Finding(subject, "problem", tr("There is no file {file}.", file=file), mend)
        if not probe:
            return Finding(subject, "ok", tr("Its settings are sound. --probe logs in."))
        nothing = Command(line=":", folder=self._raven.workspace, environment={}, access=access)
        try:
            process = await self.start(nothing)
        except ToolError as error:
            return Finding(subject, "problem", str(error), mend)
        try:
            failed = await process.wait()
        finally:
            await process.stop()
        if failed:
            return Finding(subject, "problem", process.take_output().strip(), mend)
        return Finding(subject, "ok", tr("It runs commands."))

    def private_files(self) -> list[str]:
        """Its key, and the files that hold its address, unless they are hidden already."""
        settings, hidden = self._settings, (self._raven.home, Path.home() / ".ssh")
        named = filter(None, (settings.key, settings.known_hosts, settings.config))
        files = (Path(self._locate(path)).resolve() for path in named)
        return [
            str(file)
            for file in files
            if file.is_file() and not any(file.is_relative_to(each.resolve()) for each in hidden)
        ]

    def _arguments(self) -> list[str]:
        settings, options = self._settings, dict(OPTIONS)
        if settings.key:
            options |= {"IdentityFile": self._quote(settings.key), "IdentitiesOnly": "yes"}
        if settings.known_hosts:
            options["UserKnownHostsFile"] = self._quote(settings.known_hosts)
            options["GlobalKnownHostsFile"] = "none"
        flags = {
            "-F": settings.config and self._locate(settings.config),
            "-p": settings.port,
            "-l": settings.user,
        }
        return [
            *(f"-o{name}={value}" for name, value in options.items()),
            *(f"{flag}{value}" for flag, value in flags.items() if value),
            *("--", settings.host),
        ]

    def _locate(self, path: Path) -> str:
        return str(self._raven.home / path.expanduser())

    def _quote(self, path: Path) -> str:
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%"})
        return f'"{self._locate(path).translate(escapes)}"'


class Connection(Client):
    def __init__(self, name: str, raven: Raven) -> None:
        super().__init__()
        self._name, self._raven = name, raven

    async def explain(self) -> str:
        causes = (tr(cause) for words, cause in CAUSES.items() if words in self.complaint)
        why = next(causes, tr("the connection ended"))
        text = tr("Machine {name} cannot be used: {why}.", name=self._name, why=why)
        await self._raven.emit(Notice(f"{text} {self.complaint}".strip(), plugin="ssh"))
        return text

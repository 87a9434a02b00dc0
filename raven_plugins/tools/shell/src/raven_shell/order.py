"""A command with the rights that it asks for: what must be approved, and how it then starts."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from raven_kernel import EXECUTOR, Ask, Command, Deny, Executor, Process, ToolError, Turn, suggest
from raven_places import Places
from raven_process import MACHINES
from raven_secrets import SECRETS
from raven_shell.environment import command_environment

MAX_COMMAND_BYTES = 100_000
MAX_PATHS = 20


@dataclass(frozen=True)
class Order:
    turn: Turn
    command: str
    network: bool | None = None
    read: Sequence[str] | None = None
    write: Sequence[str] | None = None
    secrets: Sequence[str] | None = None
    machine: str | None = None

    @property
    def executor(self) -> Executor:
        if not self.machine:
            return self.turn.raven.service(EXECUTOR)
        if self.machine not in (machines := self.turn.raven.find(MACHINES) or {}):
            raise ToolError(
                f"there is no machine {self.machine!r}. {suggest(self.machine, machines)}"
            )
        return machines[self.machine]

    def verdicts(self) -> Deny | list[Ask]:
        try:
            return self._asks()
        except ToolError as error:
            return Deny(str(error))

    async def start(self, pass_env: Collection[str]) -> Process:
        read, write = self._real(self.read), self._real(self.write)
        # An approval can take long, and a folder may have become a link meanwhile.
        if not {*read, *write} <= self.turn.state["shell"]:
            raise ToolError("A path now leads somewhere else. Try again.")
        access = Places.of(self.turn).access(network=bool(self.network), read=read, write=write)
        environment = (
            command_environment([*pass_env, *["SSH_AUTH_SOCK"] * bool(self.network)]) | self._lent()
        )
        return await self.executor.start(
            Command(
                line=self.command,
                folder=self.turn.workspace,
                environment=environment,
                access=access,
            )
        )

    def _asks(self) -> list[Ask]:
        if "\0" in self.command or len(self.command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise ToolError(f"a command may hold {MAX_COMMAND_BYTES} bytes and no NUL. Use a file.")
        asks = [Ask(f"It would get the secret {name}.", f"secret:{name}") for name in self._lent()]
        executor = self.executor
        if self.machine:
            asks.append(Ask(f"It would run on {self.machine}.", f"machine:{self.machine}"))
        elif not executor.sandboxed:
            asks.append(Ask("No full sandbox can hold it here.", "host"))
        if self.network:
            asks.append(Ask("It wants the network.", "network"))
        judged: set[str] = self.turn.state.setdefault("shell", set())
        for paths, writes in ((self.read, False), (self.write, True)):
            for real in self._real(paths):
                verdict = Places.of(self.turn).judge(real, writes=writes)
                if isinstance(verdict, Deny):
                    raise ToolError(verdict.reason)
                if verdict and not os.path.lexists(real):
                    raise ToolError(f"{real!r} does not exist. Name the folder that is to hold it.")
                asks += filter(None, [verdict])
                judged.add(real)
        return asks

    def _real(self, paths: Sequence[str] | None) -> list[str]:
        if len(paths := paths or ()) > MAX_PATHS:
            raise ToolError(f"name {MAX_PATHS} paths at most; a folder covers what is in it.")
        places = Places.of(self.turn)
        found = [None if "\0" in path else places.resolve(path) for path in paths]
        if None in found:
            raise ToolError(f"{paths[found.index(None)]!r} is not a path that leads anywhere.")
        return list(filter(None, found))

    def _lent(self) -> dict[str, str]:
        vault = self.turn.raven.find(SECRETS)
        lendable = vault.lendable if vault else {}
        for name in set(self.secrets or ()) - set(lendable):
            raise ToolError(f"there is no secret {name!r}. {suggest(name, lendable)}")
        return {name: lendable[name] for name in self.secrets or ()}

"""A command with the rights that it asks for: what must be approved, and how it then starts."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from raven_kernel import (
    EXECUTOR,
    Access,
    Ask,
    Command,
    Deny,
    Executor,
    Process,
    Raven,
    ToolError,
    Turn,
    english,
    suggest,
    tr,
)
from raven_places import Places
from raven_process import MACHINES
from raven_secrets import SECRETS
from raven_shell.environment import command_environment

MAX_COMMAND_BYTES = 100_000
MAX_PATHS = 20
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def main_machine(raven: Raven) -> str | None:
    """The machine that runs every command, if one does."""
    machines, executor = raven.find(MACHINES) or {}, raven.service(EXECUTOR)
    return next((name for name in machines if machines[name] is executor), None)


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
                f"there is no machine {self.machine!r}. {english(suggest(self.machine, machines))}"
            )
        return machines[self.machine]

    @property
    def lent(self) -> dict[str, str]:
        vault = self.turn.raven.find(SECRETS)
        lendable = vault.lendable if vault else {}
        for name in set(self.secrets or ()) - set(lendable):
            raise ToolError(f"there is no secret {name!r}. {english(suggest(name, lendable))}")
        return {name: lendable[name] for name in self.secrets or ()}

    def verdicts(self) -> Deny | list[Ask]:
        try:
            return self._asks()
        except ToolError as error:
            return Deny(str(error))

    async def start(self, pass_env: Collection[str]) -> Process:
        agent = ["SSH_AUTH_SOCK"] if self.network and not self._elsewhere else []
        environment = command_environment([*pass_env, *agent], elsewhere=self._elsewhere)
        return await self.executor.start(
            Command(
                line=self.command,
                folder=self.turn.workspace,
                environment=environment | self.lent,
                access=self._access(),
            )
        )

    @property
    def _elsewhere(self) -> bool:
        """Whether it runs on another system, which has its own programs and sees no more of this
        one than it is given."""
        return getattr(self.executor, "elsewhere", False)

    @property
    def _machine(self) -> str | None:
        return self.machine or main_machine(self.turn.raven)

    def _access(self) -> Access:
        places = Places.of(self.turn)
        if self._machine:
            return places.access()
        read, write = self._real(self.read), self._real(self.write)
        # An approval can take long, and a folder may have become a link meanwhile.
        if not {*read, *write} <= self.turn.state["shell"]:
            raise ToolError("A path now leads somewhere else. Try again.")
        access = places.access(network=bool(self.network), read=read, write=write)
        named = {real: access.level(real) for real in read if self._elsewhere}
        return replace(access, places={**access.places, **named})

    def _asks(self) -> list[Ask]:
        if NOT_TEXT.search(self.command) or len(self.command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(
                f"a command may hold {MAX_COMMAND_BYTES} bytes of text and no NUL. Use a file."
            )
        asks = [
            Ask(tr("It would get the secret {name}.", name=name), f"secret:{name}")
            for name in self.lent
        ]
        executor, places = self.executor, Places.of(self.turn)
        if machine := self._machine:  # This machine's network and paths mean nothing there.
            return [
                *asks,
                Ask(tr("It would run on {machine}.", machine=machine), f"machine:{machine}"),
            ]
        if not executor.sandboxed:
            asks.append(Ask(tr("No full sandbox can hold it here."), "host"))
        if self.network:
            asks.append(Ask(tr("It wants the network."), "network"))
        judged: set[str] = self.turn.state.setdefault("shell", set())
        for paths, writes in ((self.read, False), (self.write, True)):
            for real in self._real(paths):
                verdict = places.judge(real, writes=writes)
                if isinstance(verdict, Deny):
                    raise ToolError(verdict.reason)
                # A read-only mount does not stop a connection to a socket in it.
                if not verdict and self._elsewhere and not places.is_writable_place(real):
                    verdict = Ask(
                        tr("{path!r} would be shared with it.", path=real), f"read:{real}"
                    )
                if verdict and not os.path.lexists(real):
                    raise ToolError(f"{real!r} does not exist. Name the folder that is to hold it.")
                asks += filter(None, [verdict])
                judged.add(real)
        return asks

    def _real(self, paths: Sequence[str] | None) -> list[str]:
        if len(paths := paths or ()) > MAX_PATHS:
            raise ToolError(f"name {MAX_PATHS} paths at most; a folder covers what is in it.")
        places = Places.of(self.turn)
        found = [None if NOT_TEXT.search(path) else places.resolve(path) for path in paths]
        if None in found:
            raise ToolError(f"{paths[found.index(None)]!r} is not a path that leads anywhere.")
        return list(filter(None, found))

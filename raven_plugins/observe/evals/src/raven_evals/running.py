"""Runs a suite, a trial at a time, so that the times can be compared."""

import asyncio
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from raven_evals.suite import Task
from raven_evals.trial import Bench, Result, Trial, raven_for
from raven_evals.variants import Variant
from raven_kernel import ConfigError, Json, Raven, name_of, suggest, tr


@dataclass
class Run:
    bench: Bench
    tasks: Sequence[Task]
    variants: Sequence[Variant]
    repeat: int
    results: list[Result] = field(default_factory=list)
    interrupted: bool = False

    @property
    def planned(self) -> int:
        return len(self.tasks) * len(self.variants) * self.repeat

    def carry_out(self) -> None:
        try:
            asyncio.run(self._all())
        except (KeyboardInterrupt, asyncio.CancelledError):
            self.interrupted = True

    async def _all(self) -> None:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        await self._prepare()
        # The variants take turns, so that an interrupted run still compares like with like.
        for n, each, variant in product(range(1, self.repeat + 1), self.tasks, self.variants):
            self.results.append(result := await Trial(self.bench, each, variant, n).run())
            count = f"[{len(self.results)}/{self.planned}]"
            self.bench.tell(f"{count} {result.verdict}  {each.name}  {variant.name}")

    async def _prepare(self) -> None:
        """Wrong settings are found before any money is spent."""
        tools, named = {"tool_search"}, []
        for variant in self.variants:
            with tempfile.TemporaryDirectory(prefix="raven-eval-") as empty:
                async with raven_for(variant, Path(empty)) as raven:
                    self._check_plugins(raven, variant)
                    model = raven.models.primary().model
                    tools.update(raven.tools.owners)
            plain = variant.options["model"]
            named.append(
                variant if plain else replace(variant, name=f"{model} {variant.name}".strip())
            )
        self.variants = named
        if self.bench.judge:
            own: Json = {"model": self.bench.judge, "only": ()}
            async with Raven(**named[0].users | own) as raven:
                raven.models.primary()
        patterns = (c.called or c.not_called for task in self.tasks for c in task.checks)
        for pattern in dict.fromkeys(filter(None, patterns)):
            if not (pattern.startswith("mcp_") or any(fnmatchcase(e, pattern) for e in tools)):
                hint = suggest(pattern, tools)
                self.bench.tell(
                    tr("A check names no tool: {name!r}. {hint}", name=pattern, hint=hint)
                )

    def _check_plugins(self, raven: Raven, variant: Variant) -> None:
        chosen = {*map(name_of, (*variant.options["plugins"], *raven.config.profile.plugins))}
        for name, plugin in raven.plugins.items():
            if plugin.state == "failed":
                text = tr("The plugin {name} failed to start: {why}", name=name, why=plugin.error)
                if plugin.required or name in chosen:
                    raise ConfigError(text)
                self.bench.tell(text)

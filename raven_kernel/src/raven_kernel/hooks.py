"""Calls hooks. pluggy keeps and checks them, but cannot await, so the walking is done here."""

import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import pluggy

from raven_kernel import hookspecs
from raven_kernel.decisions import Ask, Decision, Deny
from raven_kernel.errors import RavenError, explain, suggest
from raven_kernel.events import Event
from raven_kernel.language import english, tr
from raven_kernel.patience import Overrun, within
from raven_kernel.plugins import Plugin
from raven_kernel.threads import in_thread, invoke
from raven_kernel.tools import Tool
from raven_kernel.turns import Turn

T = TypeVar("T")
Report = Callable[[str, str, BaseException, Turn | None], Awaitable[None]]

PHASE_FIELDS = {
    "before_user_inbound": {"text", "answer", "note"},
    "before_iteration": {"tools", "answer", "note"},
    "before_execute_tools": {"rollback", "answer", "note"},
    "after_iteration": {"rollback", "answer", "note"},
    "terminal_answerless": {"text", "answer"},
    "after_send": {"text", "answer"},
}
UNDECIDED = Decision()
UNTIMED = {"fit_history"}


@dataclass(frozen=True, eq=False)
class Implementation:
    hook: str
    plugin: Plugin
    function: Callable[..., Any]
    wanted: tuple[str, ...]

    def pick(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        settings = self.plugin.settings
        return {name: settings if name == "settings" else arguments[name] for name in self.wanted}


class HookResult(NamedTuple):
    """What one plugin's hook was offered, and what it returned or raised."""

    hook: str
    plugin: str
    arguments: Mapping[str, Any]
    result: Any
    error: Exception | None
    seconds: float


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """Most of a module's names are plainly no hooks, and pluggy's own look is slow."""
        if inspect.ismodule(plugin) and not hasattr(vars(plugin).get(name), "raven_impl"):
            return None
        return super().parse_hookimpl_opts(plugin, name)


class Hooks:
    def __init__(self, seconds: float, report: Report) -> None:
        self._seconds = seconds
        self._report = report
        self._manager = _Manager("raven")
        self._manager.add_hookspecs(hookspecs)
        self._plugins: dict[str, Plugin] = {}
        self._chains: dict[str | type, list[Implementation]] = {}
        self.watchers: list[Callable[[HookResult], None]] = []

    def add_specs(self, namespace: Any) -> None:
        self._manager.add_hookspecs(namespace)

    def add(self, plugin: Plugin) -> list[str]:
        """Register a plugin's hooks, and return the names that only look like hooks."""
        specs = {name: hook.spec for name, hook in vars(self._manager.hook).items() if hook.spec}
        unmarked = []
        for attribute in dir(plugin.module):
            if (options := self._manager.parse_hookimpl_opts(plugin.module, attribute)) is None:
                unmarked += [attribute] if attribute in specs else []
                continue
            name = options.get("specname") or attribute
            if options.get("wrapper") or options.get("hookwrapper"):
                raise RavenError(tr("{name} is a wrapper, and Raven's hooks take none.", name=name))
            if name.startswith("register_"):
                plugin.lateness += bool(options.get("trylast")) - bool(options.get("tryfirst"))
            if name not in specs:
                if options.get("optionalhook"):
                    continue
                raise RavenError(
                    tr("There is no hook {name!r}. {hint}", name=name, hint=suggest(name, specs))
                )
            for wanted in inspect.signature(getattr(plugin.module, attribute)).parameters:
                if wanted not in (offered := specs[name].argnames):
                    text = tr(
                        "{name} has no argument {argument!r}. {hint}",
                        name=name,
                        argument=wanted,
                        hint=suggest(wanted, offered),
                    )
                    raise RavenError(text)
        self._manager.register(plugin.module, plugin.name)
        self._plugins[plugin.name] = plugin
        callers = self._manager.get_hookcallers(plugin.module) or ()
        plugin.parts["hooks"] = [caller.name for caller in callers]
        self._chains.clear()
        return unmarked

    def remove(self, plugin: Plugin) -> None:
        if self._plugins.pop(plugin.name, None):
            self._manager.unregister(name=plugin.name)
            self._chains.clear()

    def chain(self, hook: str) -> list[Implementation]:
        """`tryfirst`, the others, `trylast`; in each, a plugin that `leads`, then as configured."""
        if hook not in self._chains:
            order = list(self._plugins)
            found = sorted(
                getattr(self._manager.hook, hook).get_hookimpls(),
                key=lambda each: (
                    each.trylast - each.tryfirst,
                    not self._plugins[each.plugin_name].flag("leads"),
                    order.index(each.plugin_name),
                ),
            )
            self._chains[hook] = [
                Implementation(
                    hook,
                    self._plugins[each.plugin_name],
                    each.function,
                    tuple(inspect.signature(each.function).parameters),
                )
                for each in found
            ]
        return self._chains[hook]

    async def enter(self, each: Implementation, stack: AsyncExitStack, **arguments: Any) -> Any:
        """Call a registration hook. What follows its `yield` runs when the stack unwinds."""
        picked = each.pick(arguments)
        if inspect.isasyncgenfunction(each.function):
            manager = asynccontextmanager(each.function)(**picked)
        elif inspect.isgeneratorfunction(each.function):
            manager = _threaded(each.function(**picked))
        else:
            return await within(self._seconds, invoke(each.function, **picked))
        result = await within(self._seconds, manager.__aenter__())

        async def leave() -> None:
            try:
                await within(self._seconds, manager.__aexit__(None, None, None))
            except Exception as error:
                await self._report(
                    each.plugin.name, tr("{hook} failed to stop", hook=each.hook), error, None
                )

        stack.push_async_callback(leave)
        return result

    async def first(self, hook: str, expected: type[T], **arguments: Any) -> T | None:
        """The first result. These hooks do whole jobs, so the hook time limit does not apply."""
        for each in self.chain(hook):
            result = await invoke(each.function, **each.pick(arguments))
            if isinstance(result, expected):
                return result
            if result is not None:
                text = tr(
                    "{plugin}: {hook} must return a {kind}.",
                    plugin=each.plugin.name,
                    hook=hook,
                    kind=expected.__name__,
                )
                raise RavenError(text)
        return None

    async def collect(self, hook: str, expected: type[T] = object, **arguments: Any) -> list[T]:  # type: ignore[assignment]
        """Every result but `None`."""
        return [result for _, result in await self.by_plugin(hook, expected, **arguments)]

    async def by_plugin(
        self, hook: str, expected: type[T], **arguments: Any
    ) -> list[tuple[str, T]]:
        """As `collect`, each result with its plugin's name."""
        found = [(e.plugin.name, await self._try(e, arguments, expected)) for e in self.chain(hook)]
        return [(name, result) for name, result in found if result is not None]

    async def announce(self, event: Event, **arguments: Any) -> None:
        """To each `on_event` whose plugin `watches` that kind of event, or does not say."""
        if (kind := type(event)) not in self._chains:
            self._chains[kind] = [
                each
                for each in self.chain("on_event")
                if issubclass(kind, tuple(each.plugin.declared("watches")) or Event)
            ]
        arguments["event"] = event
        for each in self._chains[kind]:
            await self._try(each, arguments, object)

    async def pipe(self, hook: str, subject: str, value: T, **arguments: Any) -> T:
        """Pass the argument called `subject` through each hook in turn."""
        for each in self.chain(hook):
            result = await self._try(each, {**arguments, subject: value}, type(value))
            value = value if result is None else result
        return value

    async def phase(self, hook: str, **arguments: Any) -> Decision:
        """The hooks' decisions as one. The first answer or rollback ends the chain."""
        merged = UNDECIDED
        for each in self.chain(hook):
            if (result := await self._try(each, arguments, Decision | str)) is None:
                continue
            try:
                changes = _changes(hook, result)
            except RavenError as error:
                await self._skip(each, error, arguments["turn"])
                continue
            if merged.note and "note" in changes:
                changes["note"] = f"{merged.note}\n{changes['note']}"
            merged = replace(merged, **changes)
            if merged.answer is not None or merged.rollback:
                break
            arguments.update(changes)
        return merged

    async def verdicts(self, hook: str, **arguments: Any) -> Deny | list[Ask]:
        """The first denial, or else all that the gates ask."""
        found: list[Ask] = []
        for each in self.chain(hook):
            try:
                result = await self._call(each, arguments, Deny | Ask | list)
                for verdict in result if isinstance(result, list) else filter(None, [result]):
                    if isinstance(verdict, Deny):
                        return verdict
                    found.append(Ask(str(verdict.reason), verdict.scope or each.plugin.name))
            except Exception as error:
                await self._report(
                    each.plugin.name, tr("{hook} failed", hook=hook), error, arguments["turn"]
                )
                return Deny(f"the guard {each.plugin.name!r} failed: {english(explain(error))}")
        return found

    async def _try(self, each: Implementation, arguments: Mapping[str, Any], expected: Any) -> Any:
        turn: Turn | None = arguments.get("turn")
        if turn and each in turn.given_up:
            return None
        try:
            return await self._call(each, arguments, expected)
        except Exception as error:
            # A stuck hook would cost its whole limit again at each step, and a broken watcher
            # would be reported for each streamed word.
            if turn and (isinstance(error, Overrun) or each.hook.startswith("on_")):
                turn.given_up.add(each)
            await self._skip(each, error, turn)
            return None

    async def _skip(self, each: Implementation, error: Exception, turn: Turn | None) -> None:
        if each.hook == "after_send" and each.plugin.flag("holds_stream"):
            text = tr(
                "The reply is withheld: {plugin} must see it first, and failed ({why}).",
                plugin=each.plugin.name,
                why=explain(error),
            )
            raise RavenError(text) from error
        await self._report(each.plugin.name, tr("{hook} was skipped", hook=each.hook), error, turn)

    async def _call(self, each: Implementation, arguments: Mapping[str, Any], expected: Any) -> Any:
        result, failure, began = None, None, time.perf_counter()
        try:
            work = invoke(each.function, **each.pick(arguments))
            result = await (work if each.hook in UNTIMED else within(self._seconds, work))
        except Exception as error:
            failure = error
        for watcher in self.watchers:
            seconds = time.perf_counter() - began
            watcher(HookResult(each.hook, each.plugin.name, arguments, result, failure, seconds))
        if failure:
            raise failure
        if result is not None and not isinstance(result, expected):
            raise RavenError(tr("it cannot return a {kind}", kind=type(result).__name__))
        return result


def _changes(phase: str, result: Decision | str) -> dict[str, Any]:
    decision = Decision(text=result) if isinstance(result, str) else result
    changes = {name: value for name, value in vars(decision).items() if value not in (None, False)}
    for name, value in changes.items():
        if name not in PHASE_FIELDS[phase]:
            text = tr(
                "this phase decides only {fields}", fields=", ".join(sorted(PHASE_FIELDS[phase]))
            )
            raise RavenError(text)
        if name in ("text", "answer", "note") and not isinstance(value, str):
            raise RavenError(tr("its {name} must be a string", name=name))
        if name == "tools" and not (
            isinstance(value, Sequence) and all(isinstance(tool, Tool) for tool in value)
        ):
            raise RavenError(tr("its tools must be a list of Tools; a @tool function has .build()"))
    return changes


@asynccontextmanager
async def _threaded(generator: Any) -> AsyncIterator[Any]:
    yield await in_thread(next, generator, None)
    await in_thread(next, generator, None)

"""Loads and starts plugins, and keeps each one's true state."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from os.path import expanduser
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from raven_kernel.compatibility import KERNEL_API, check_api, check_api_of_unimportable
from raven_kernel.errors import ConfigError, RavenError, explain
from raven_kernel.events import Event, Notice
from raven_kernel.language import tr
from raven_kernel.plugins import Plugin, discover
from raven_kernel.selection import Providers, choose_providers, how_to_install, select, start_order
from raven_kernel.services import Service
from raven_kernel.tools import tools_in

if TYPE_CHECKING:
    from raven_kernel.app import Raven


class NoSettings(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Host:
    def __init__(
        self,
        raven: "Raven",
        extra: Iterable[object],
        without: Collection[str],
        only: Collection[str] | None,
    ) -> None:
        self._raven = raven
        profile, folder = raven.config.profile, raven.config.file.parent
        # A profile's files are found from the settings file, never from the workspace.
        named = [folder / expanduser(e) if e.endswith(".py") else e for e in profile.plugins]
        self.plugins, self._extra = discover(raven.home, [*named, *extra], raven.safe_mode)
        self._without = [*without, *(set(profile.without) - set(self._extra[len(named) :]))]
        self._only = profile.only if only is None else only
        self._load_errors: dict[Plugin, BaseException] = {}
        self._failures: dict[Plugin, BaseException] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        try:
            await self._start_all(stack)
        finally:
            # Not before: the log's redactor is a plugin too.
            for plugin, error in self._failures.items():
                await self._raven.report(plugin.name, tr("failed to start"), error, None)

    async def _start_all(self, stack: AsyncExitStack) -> None:
        config, hooks = self._raven.config, self._raven.hooks
        chosen = select(
            self.plugins,
            config,
            self._load,
            extra=self._extra,
            without=self._without,
            only=self._only,
            safe_mode=self._raven.safe_mode,
        )
        chosen = await self._leave_out(chosen)
        for plugin in chosen:
            if plugin in self._load_errors:
                self._fail(plugin, self._load_errors[plugin])
            else:
                self._configure(plugin)
        for plugin in chosen:
            try:
                for name in hooks.add(plugin) if plugin.state != "failed" else ():
                    text = tr(
                        "Plugin {plugin}: {name} is not marked @hookimpl, so it never runs.",
                        plugin=plugin.name,
                        name=name,
                    )
                    await self._raven.emit(Notice(text, plugin=plugin.name))
            except Exception as error:
                self._fail(plugin, error)

        providers = choose_providers(chosen, config, self._raven.safe_mode)
        # A failed provider is not replaced: its users would get what nobody chose.
        for key in providers:
            self._raven.defaults.pop(key, None)
        for plugin in start_order(sorted(chosen, key=lambda each: each.lateness), providers):
            if plugin.state != "failed":
                with _timed(plugin):
                    await self._start(plugin, providers, stack)

    async def _leave_out(self, chosen: list[Plugin]) -> list[Plugin]:
        """A required guard that safe mode leaves out is failed, so that no tool runs unguarded."""
        if left_out := [plugin for plugin in chosen if plugin.left_out]:
            names = ", ".join(plugin.name for plugin in left_out)
            await self._raven.emit(
                Notice(tr("Safe mode leaves out: {names}.", names=names), "info")
            )
        for plugin in (plugin for plugin in left_out if plugin.required):
            self._fail(plugin, RavenError(tr("It is required, and safe mode leaves it out.")))
        return [plugin for plugin in chosen if not plugin.left_out]

    def _load(self, plugin: Plugin) -> None:
        if plugin.left_out:
            return
        try:
            with _timed(plugin):
                plugin.module = _import(plugin)
            plugin.required |= getattr(plugin.module, "required", False) is True
            check_api(getattr(plugin.module, "kernel_api", KERNEL_API))
            plugin.left_out = self._raven.safe_mode and plugin.flag("off_in_safe_mode")
            _check_declarations(plugin)
            for namespace in plugin.declared("hookspecs"):
                self._raven.hooks.add_specs(namespace)
        except (Exception, SystemExit) as error:
            plugin.module = None
            self._load_errors[plugin] = error
        if callable(getattr(plugin.module, "required", None)):
            self._configure(plugin)
        plugin.required |= plugin.flag("required")

    def _configure(self, plugin: Plugin) -> None:
        model = getattr(plugin.module, "Settings", None)
        if model or plugin.name in self._raven.settings.plugins:
            plugin.settings = self._raven.config.plugin_settings(plugin.name, model or NoSettings)

    async def _start(self, plugin: Plugin, providers: Providers, stack: AsyncExitStack) -> None:
        """All of a plugin's contributions take effect, or none."""
        raven = self._raven
        try:
            async with AsyncExitStack() as own:
                self._check_needs(plugin)
                await self._add_services(plugin, providers, own)
                for kind, registry in (
                    ("providers", raven.models.providers),
                    ("channels", raven.delivery.outlets),
                    ("slash_commands", raven.slash_commands),
                ):
                    for offered in await self._register(kind, plugin, own):
                        named = offered if kind == "channels" else {e.name: e for e in offered}
                        _lend(own, registry, named)
                        plugin.parts.setdefault(kind, []).extend(named)
                tools = [t for found in await self._register("tools", plugin, own) for t in found]
                by_hook = "register_tools" in plugin.parts["hooks"]
                for each in tools if by_hook else tools_in(plugin.module):
                    own.callback(raven.tools.remove, raven.tools.add(each, plugin.name).name)
                # Its hooks fall silent before what they use is closed.
                own.callback(raven.hooks.remove, plugin)
                await stack.enter_async_context(own.pop_all())
            plugin.state = "on"
        except ConfigError:
            raise
        except Exception as error:
            self._fail(plugin, error)

    async def _add_services(
        self, plugin: Plugin, providers: Providers, own: AsyncExitStack
    ) -> None:
        services = self._raven.services
        due = [key for key in plugin.provides if providers[key] is plugin and key not in services]
        if plugin.provides and not due:
            return  # it was outbid for all of them, so it need not open them
        for offered in await self._register("services", plugin, own):
            _lend(own, services, {key: offered[key] for key in due if key in offered})
            plugin.parts["services"] = [key.name for key in due]
        if missing := [key.name for key in due if key not in services]:
            raise RavenError(
                tr("register_services gave nothing for {names}.", names=", ".join(missing))
            )

    async def _register(self, what: str, plugin: Plugin, own: AsyncExitStack) -> list[Any]:
        hooks = self._raven.hooks
        mine = [each for each in hooks.chain(f"register_{what}") if each.plugin is plugin]
        results = [await hooks.enter(each, own, raven=self._raven) for each in mine]
        if not all(isinstance(result, Iterable | None) for result in results):
            raise RavenError(
                tr("register_{what} must return a collection, even of one.", what=what)
            )
        return [result for result in results if result]

    def _check_needs(self, plugin: Plugin) -> None:
        for need in plugin.declared("requires"):
            if isinstance(need, Service):
                if self._raven.find(need) is None:
                    raise RavenError(
                        tr("It needs the {name} service, which no plugin provides.", name=need.name)
                    )
            elif need not in self.plugins:
                text = tr("It needs the plugin {name}, which is not installed.", name=need)
                raise RavenError(f"{text} {how_to_install(need)}")
            elif (state := self.plugins[need].state) != "on":
                raise RavenError(
                    tr("It needs the plugin {name}, which is {state}.", name=need, state=state)
                )

    def _fail(self, plugin: Plugin, error: BaseException) -> None:
        plugin.state, plugin.error = "failed", explain(error)
        self._raven.hooks.remove(plugin)
        self._failures[plugin] = error


def _import(plugin: Plugin) -> object:
    try:
        return plugin.load()
    except Exception as error:
        check_api_of_unimportable(error)
        raise


@contextmanager
def _timed(plugin: Plugin) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        plugin.seconds += time.perf_counter() - began


def _check_declarations(plugin: Plugin) -> None:
    settings = getattr(plugin.module, "Settings", NoSettings)
    if not (isinstance(settings, type) and issubclass(settings, BaseModel)):
        raise RavenError(tr("Its Settings must be a pydantic BaseModel."))
    if settings is not NoSettings:
        settings.model_rebuild()  # raises if a type's name cannot be resolved
    if not all(isinstance(key, Service) for key in plugin.provides):
        raise RavenError(tr("`provides` must list Service keys."))
    if not all(isinstance(e, type) and issubclass(e, Event) for e in plugin.declared("watches")):
        raise RavenError(tr("`watches` must list classes of events, such as ToolFinished."))
    needs = plugin.declared("requires") + plugin.declared("uses")
    if not all(isinstance(need, Service | str) for need in needs):
        raise RavenError(tr("`requires` and `uses` must list Service keys or plugin names."))


def _lend(stack: AsyncExitStack, registry: dict[Any, Any], entries: Mapping[Any, Any]) -> None:
    """Put the entries in the registry until the stack unwinds."""
    for name, entry in entries.items():
        if name in registry:
            raise RavenError(tr("Another plugin has already registered {name!r}.", name=name))
        registry[name] = entry
        stack.callback(registry.pop, name, None)

"""What `raven doctor` looks at. It knows no plugin: each speaks for itself through `diagnose`."""

import asyncio
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path

from raven_config.checking import Fault, faults
from raven_config.editing import settings_path
from raven_config.keys import dotted, find
from raven_config.known import Known
from raven_config.layers import PROVIDERS_ONLY, Layers, bare_raven
from raven_config.masking import masked_text
from raven_config.proving import ALONE, prove
from raven_kernel import (
    EXECUTOR,
    REHEARSAL,
    ConfigError,
    Event,
    Finding,
    Json,
    Model,
    Notice,
    Raven,
    RavenError,
    Turn,
    default_home,
    explain,
    log_file,
    tr,
    with_raven,
)

PROBE_SECONDS = 120


def examine(options: Json, probe: bool) -> list[Finding]:
    file = settings_path(options["config"])
    findings, sound = _settings(options, file)
    findings += _home(default_home(), file)
    if probe and sound is not None:
        # With a setting left out, a key could go to an address that it is not meant for.
        text = tr("Nothing is probed until the settings are mended.")
        findings.append(Finding("probe", "warning", text))
        probe = False
    # If the plugins cannot start together, those that a turn needs may still.
    for narrowing in ({}, {"only": (), "plugins": (), "without": (), "safe_mode": True}):
        try:
            with redirect_stdout(sys.stderr):
                return findings + _Visit(options | narrowing, file, sound, probe).findings()
        except RavenError as error:
            if (finding := Finding("plugins", "problem", str(error))) not in findings:
                findings.append(finding)
    return findings


def _settings(options: Json, file: Path) -> tuple[list[Finding], Json | None]:
    """If they are broken, also the part of them that is sound."""
    try:
        layers = Layers(options)
        known = Known(plugins=layers.added_plugins(options), safe_mode=options["safe_mode"])
    except ConfigError as error:
        return [Finding("settings", "problem", str(error), tr("Run: raven config edit"))], {}
    tree = layers.tree
    findings, broken = [], False
    for fault in faults(known, tree):
        # What this run leaves out cannot stop it.
        idle = fault.key[0] == "profiles" and fault.key[2:3] == ("set",)
        idle |= fault.key[0] == "plugins" and bool({*fault.key[1:2]} & {*options["without"]})
        text, mend = f"{layers.source(fault.key)}: {fault}", _mend(layers, fault, options)
        findings.append(Finding("settings", "warning" if idle else "problem", text, mend))
        broken |= not idle
    if layers.error and not broken:
        findings.append(Finding("settings", "problem", str(layers.error)))
    if not findings:
        text = str(file) if file.exists() else tr("There is no {file}: defaults hold.", file=file)
        findings.append(Finding("settings", "ok", text))
    return findings, _sound_part(known, tree) if broken or layers.error else None


def _mend(layers: Layers, fault: Fault, options: Json) -> str:
    key = shlex.quote(dotted(fault.key))
    key += f" --config {shlex.quote(str(layers.file))}" if options["config"] else ""
    if fault.kind == "variable":
        return tr("Set the variable, or run: raven config unset {key}", key=key)
    if layers.layer(fault.key) != "file":
        return tr("Change it where it is set: {source}", source=layers.source(fault.key))
    if fault.kind == "missing":
        return tr("Run: raven config set {key} VALUE", key=key)
    return tr("Correct it with `raven config edit`, or run: raven config unset {key}", key=key)


def _sound_part(known: Known, tree: Json) -> Json:
    tree = deepcopy({name: value for name, value in tree.items() if name != "profiles"})
    while found := faults(known, tree):
        keys = {each.key[:-1] if each.kind == "missing" else each.key for each in found}
        # From the end, so that the places in a list stay what they were.
        for key in sorted(keys, key=lambda key: [(str(part).zfill(9)) for part in key])[::-1]:
            if not key:
                return {}
            del find(tree, key[:-1])[key[-1]]
    return tree


def _home(home: Path, file: Path) -> Iterator[Finding]:
    quoted = shlex.quote(str(home))
    nearest = next(each for each in (home, *home.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        text = tr("{path} is not a folder that you can write.", path=nearest)
        yield Finding("home", "problem", text, tr("Make it one, or set RAVEN_HOME to another."))
    elif nearest == home and (open_to := home.stat().st_mode & 0o077):
        mend = tr("Run: {command}", command=f"chmod 700 {quoted}")
        if open_to & 0o022:
            text = tr("Other users can change {path}, and so run code as you.", path=home)
            yield Finding("home", "problem", text, mend)
        else:
            yield Finding("home", "warning", tr("Other users can read {path}.", path=home), mend)
    else:
        yield Finding("home", "ok", str(home))
    if os.path.isfile(file) and (real := file.resolve()).stat().st_mode & 0o066:
        reachable = all(folder.stat().st_mode & 0o011 for folder in real.parents)
        if reachable:
            mend = tr("Run: {command}", command=f"chmod 600 {shlex.quote(str(real))}")
            yield Finding("home", "warning", tr("Other users can read {path}.", path=real), mend)


class _Visit:
    """Starts the plugins: with the `sound` part of the settings, if the whole is broken."""

    def __init__(self, options: Json, file: Path, sound: Json | None, probe: bool) -> None:
        self._options, self._probe = options, probe
        self._notices: list[Notice] = []
        self._models: list[Model] = []
        self._file, self._sound = file, sound
        self._knows_model = sound is None or "model" in sound
        self._raven = self._build([])

    def _build(self, companions: list[str]) -> Raven:
        options = self._options
        added: Json = {"services": {REHEARSAL: True}, "listener": self._listen}
        added["plugins"] = [*options["plugins"], *companions]
        if self._probe:
            added["settings"] = options["settings"] | {"limits.hook_seconds": PROBE_SECONDS}
        if self._sound is None:
            return Raven(**options | added)
        raven = bare_raven(**options | added | {"model": None, "settings": self._sound})
        raven.config.file = self._file
        return raven

    def _companions(self, raven: Raven) -> list[str]:
        """Plugins that a service turns on only when it runs, and that are to be checked too."""
        on = [each for each in raven.plugins.values() if each.state == "on"]
        named = {name for each in on for name in each.declared("companions")}
        decided = {*raven.settings.plugins, *self._options["without"], *(e.name for e in on)}
        return sorted((named & raven.plugins.keys()) - decided)

    def findings(self) -> list[Finding]:
        async def visit() -> list[Finding]:
            async with self._raven as raven:
                if not (companions := self._companions(raven)):
                    return await look_at(raven)
            self._notices = []
            async with self._build(companions) as raven:
                return await look_at(raven)

        async def look_at(raven: Raven) -> list[Finding]:
            started, self._notices = self._notices, []
            found = [*self._model(raven), *_plugins(raven, started)]
            answers = await raven.hooks.by_plugin("diagnose", list, raven=raven, probe=self._probe)
            return [*found, *_answers(answers), *map(_failure, self._notices)]

        found = asyncio.run(visit())
        return found + [self._call(each) for each in self._models if self._probe]

    def _model(self, raven: Raven) -> Iterator[Finding]:
        if not self._knows_model:
            return
        try:
            self._models = [raven.models.primary(), *raven.settings.fallbacks]
        except ConfigError as error:
            yield Finding(
                "model", "problem", str(error), tr("Run: {command}", command="raven init")
            )
        for number, model in enumerate(self._models):
            yield Finding("fallback" if number else "model", "ok", _name(model))

    def _call(self, model: Model) -> Finding:
        alone = PROVIDERS_ONLY | {"settings": self._options["settings"] | ALONE}
        try:
            with_raven(lambda raven: prove(raven, model), **self._options | alone)
        except Exception as error:  # a provider from elsewhere may raise anything
            return Finding("probe", "problem", explain(error))
        return Finding("probe", "ok", tr("{model} answers.", model=_name(model)))

    def _listen(self, event: Event, turn: Turn | None) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            self._notices.append(event)


def _plugins(raven: Raven, notices: list[Notice]) -> Iterator[Finding]:
    on = [name for name, each in raven.plugins.items() if each.state == "on"]
    yield Finding("plugins", "ok", ", ".join(sorted(on)))
    failed = {name: each for name, each in raven.plugins.items() if each.state == "failed"}
    for name, plugin in failed.items():
        mend = tr(
            "The traceback is in {log}. To go without it, run: raven plugins disable {name}",
            log=log_file(raven.home),
            name=shlex.quote(name),
        )
        cost = f" {tr('It is required, so every tool call is refused.')}" * plugin.required
        yield Finding(f"plugins.{name}", "problem", f"{plugin.error}{cost}", mend)
    for notice in notices:
        if notice.plugin not in failed:
            yield Finding("plugins", "warning", notice.text)
    if raven.find(EXECUTOR) is None:
        text = tr("No plugin that is on can run commands.")
        yield Finding("executor", "warning", text, tr("See `raven plugins list`."))


def _answers(answers: list[tuple[str, list[object]]]) -> Iterator[Finding]:
    for plugin, found in answers:
        for each in found:
            if isinstance(each, Finding) and each.status in ("ok", "warning", "problem"):
                yield each
            else:
                text = tr("Its diagnose hook must return a list of Finding objects.")
                yield Finding(f"plugins.{plugin}", "problem", text)


def _failure(notice: Notice) -> Finding:
    return Finding(f"plugins.{notice.plugin}", "problem", notice.text)


def _name(model: Model) -> str:
    return f"{model.model} ({masked_text(model.base_url)})" if model.base_url else model.model

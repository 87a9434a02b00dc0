"""Turns plugins on and off in the settings file, and takes them out of it."""

from collections.abc import Collection, Sequence

from raven_config import SettingsFile, editing, settings_path
from raven_kernel import Json, Plugin, Raven, tr
from raven_manager.lookup import is_guard, not_installed
from raven_manager.talk import confirm, remark, say


def switch(names: Sequence[str], on: bool, config: str | None, yes: bool = False) -> None:
    raven = Raven(config=config)
    for name in names:
        if name not in raven.plugins and (on or name not in raven.settings.plugins):
            raise not_installed(name, raven.plugins)
    if not on:
        confirm_for_guards([raven.plugins[e] for e in names if e in raven.plugins], raven, yes)
    with editing(settings_path(config)) as file:
        for name in names:
            has_table = name in file.tree.get("plugins", {})
            if has_table or name not in raven.plugins or raven.plugins[name].optional == on:
                file.set(("plugins", name, "enabled"), on)
            if name in raven.plugins:
                file.unset(("plugins", name, "uninstalled"))
            if not on:
                _stop_choosing(file, name)
    for name in names:
        say(tr("{name} is on.", name=name) if on else tr("{name} is off.", name=name))


def confirm_for_guards(plugins: Sequence[Plugin], raven: Raven, yes: bool) -> None:
    tables = raven.config.tree.get("plugins", {})
    if guards := [each.name for each in plugins if is_guard(each, tables.get(each.name, {}))]:
        text = tr("Without {names}, tools run with one guard less.", names=", ".join(guards))
        confirm(text, yes)


def forget(names: Collection[str], config: str | None) -> None:
    """Leave settings that start without these plugins. A table stays, turned off."""
    with editing(settings_path(config)) as file:
        for name in names:
            _stop_choosing(file, name)
            _drop_from_profiles(file, name)
            if name in file.tree.get("plugins", {}):
                file.set(("plugins", name, "enabled"), False)
                # Or it would be taken for a misspelling of any plugin with a near name.
                file.set(("plugins", name, "uninstalled"), True)


def _stop_choosing(file: SettingsFile, name: str) -> None:
    for service, chosen in list(file.tree.get("services", {}).items()):
        if chosen == name:
            file.unset(("services", service))
            remark(tr("[services] no longer chooses it as {service}.", service=service))


def _drop_from_profiles(file: SettingsFile, name: str) -> None:
    profiles: Json = file.tree.get("profiles", {})
    for label, profile in profiles.items():
        changed = file.unset(("profiles", label, "set", "plugins", name))
        for key in ("plugins", "without", "only"):
            if isinstance(listed := profile.get(key), list) and name in listed:
                file.set(("profiles", label, key), [each for each in listed if each != name])
                changed = True
        settings = profile.get("set")
        services = settings.get("services") if isinstance(settings, dict) else None
        for service, chosen in list(services.items()) if isinstance(services, dict) else ():
            if chosen == name:
                changed = file.unset(("profiles", label, "set", "services", service))
        if changed:
            remark(tr("The profile {profile} no longer names {name}.", profile=label, name=name))

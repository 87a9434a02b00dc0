"""What `raven plugins show` says of a plugin."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from raven_config import Known, masked
from raven_kernel import Json, Plugin, Raven, phrase, print_table, tool, tr
from raven_manager.distributions import (
    Distributions,
    commands_in,
    local_path,
    normal,
    origin_of,
    scan,
    without_login,
)
from raven_manager.lookup import distribution_named
from raven_manager.survey import Options, import_only, survey

LABELS = {
    "name": phrase("name"),
    "state": phrase("state"),
    "error": phrase("error"),
    "description": phrase("description"),
    "distribution": phrase("distribution"),
    "version": phrase("version"),
    "source": phrase("source"),
    "origin": phrase("installed from"),
    "hooks": phrase("hooks"),
    "tools": phrase("tools"),
    "services": phrase("services"),
    "providers": phrase("providers"),
    "channels": phrase("channels"),
    "slash_commands": phrase("slash commands"),
    "commands": phrase("commands"),
}
PARTS = ("hooks", "tools", "services", "providers", "channels", "slash_commands")


def describe(name: str, options: Options) -> tuple[Json, list[str]]:
    """The facts, and the faults in the settings."""
    known, installed = Raven(**options).plugins, scan()
    if name not in known:
        distribution = distribution_named(name, known, installed)
        return {"name": name, "state": "on", **_packaging(distribution, installed)}, []

    owners: dict[str, str] = {}
    raven, faults = survey(options, lambda raven: owners.update(raven.tools.owners))
    plugin = seen = raven.plugins[name]
    parts = plugin.parts | {"tools": [each for each in owners if owners[each] == name]}
    if plugin.state != "on":
        tried = plugin.module is not None or plugin.seconds or plugin.left_out
        seen = plugin if tried else import_only(plugin, options)
        parts = _declared(seen)
    error = plugin.error or seen.error
    return {
        "name": name,
        "state": plugin.state,
        **({"error": error} if error else {}),
        "source": plugin.source,
        **_packaging(normal(plugin.distribution.name) if plugin.distribution else None, installed),
        "load_seconds": round(seen.seconds, 4),
        **{kind: sorted(parts.get(kind, ())) for kind in PARTS},
        "settings": _settings(seen, raven.config.tree.get("plugins", {}).get(name, {})),
    }, faults


def print_facts(facts: Json) -> None:
    rows = [
        (tr(label), ", ".join(value) if isinstance(value, list) else value)
        for key, label in LABELS.items()
        if (value := facts.get(key))
    ]
    if "load_seconds" in facts:
        rows.append((tr("load time"), f"{facts['load_seconds'] * 1000:.1f} ms"))
    for place, (key, setting) in enumerate(facts.get("settings", {}).items()):
        shown = {kind: json.dumps(each, ensure_ascii=False) for kind, each in setting.items()}
        if not shown:
            text = tr("{key} (required)", key=key)
        elif len(shown) == 2:
            text = tr("{key} = {value} (default: {default})", key=key, **shown)
        else:
            text = f"{key} = {shown.popitem()[1]}"
        rows.append(("" if place else tr("settings"), text))
    print_table(rows)


def _packaging(name: str | None, installed: Distributions) -> Json:
    if name not in installed:
        return {"distribution": None, "version": None, "commands": []}
    url = origin_of(each := installed[name]).get("url")
    return {
        "description": each.metadata.json.get("summary"),
        "distribution": name,
        "version": each.version,
        "origin": url and str(local_path(url) or without_login(url)),
        "commands": commands_in(each),
    }


def _declared(plugin: Plugin) -> dict[str, list[str]]:
    """What the module says of itself. The rest is known only once it has started."""
    members = {name: getattr(plugin.module, name, None) for name in dir(plugin.module)}
    hooks = {name: getattr(each, "raven_impl", None) for name, each in members.items()}
    tools: list[Any] = [each for each in members.values() if type(each) is type(tool(_declared))]
    return {
        "hooks": [
            marks.get("specname") or name for name, marks in hooks.items() if type(marks) is dict
        ],
        "tools": [each.options.get("name") or each.__name__ for each in tools],
        "services": [key.name for key in plugin.provides if hasattr(key, "name")],
    }


def _settings(plugin: Plugin, table: Json) -> Json:
    """Values are shown as they are written, so a `${VARIABLE}` keeps what it holds."""
    model = getattr(plugin.module, "Settings", None)
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return {}
    known = Known(plugins=[plugin.source] if plugin.source.endswith(".py") else [])
    found: Json = {}
    for name, field in model.model_fields.items():
        key = field.alias or name
        values = {"value": table[key]} if key in table else {}
        if not field.is_required():
            values["default"] = field.get_default(call_default_factory=True, validated_data={})
        found[key] = {
            kind: masked(
                known, ("plugins", plugin.name, key), to_jsonable_python(each, fallback=str)
            )
            for kind, each in values.items()
        }
    return found

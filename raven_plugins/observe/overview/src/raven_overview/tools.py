"""`raven tools`."""

import json
from typing import Any

import click

from raven_kernel import (
    ConfigError,
    Json,
    Raven,
    Rights,
    estimate_tokens,
    json_option,
    print_json,
    print_table,
    raven_options,
    suggest,
    tr,
    visible,
    with_raven,
)

KERNEL = "kernel"


@click.command()
@click.argument("name", required=False)
@raven_options
@json_option
def tools(name: str | None, options: dict[str, Any], as_json: bool) -> None:
    """List the tools that the model has, or show one's schema."""
    found = with_raven(_describe, **options)
    if name is not None and name not in found:
        text = tr("No plugin that is on has the tool {name!r}.", name=name)
        raise ConfigError(f"{text} {suggest(name, found)}")
    shown = list(found.values()) if name is None else [found[name]]
    if as_json:
        print_json(shown if name is None else shown[0])
        return
    heads = (tr("TOOL"), tr("PLUGIN"), tr("ACCESS"), tr("SENT"), tr("TOKENS"))
    print_table([heads, *map(_row, shown)])
    if name is None:
        total = sum(each["tokens"] for each in shown if not each["on_demand"])
        click.echo(tr("An estimated {total:,} tokens go with every request.", total=total))
    else:
        schema = json.dumps(found[name]["parameters"], indent=2, ensure_ascii=False)
        click.echo(visible(f"\n{found[name]['description']}\n\n{schema}"))


async def _describe(raven: Raven) -> dict[str, Json]:
    toolset = raven.tools.toolset(Rights())
    unsent = [tool for tool in toolset.tools if tool not in toolset.declared]
    return {
        tool.name: {
            "name": tool.name,
            "plugin": raven.tools.owners.get(tool.name, KERNEL),
            "read_only": tool.read_only,
            "ask": tool.ask,
            "on_demand": on_demand,
            "tokens": estimate_tokens(tool.schema),
            "description": tool.description,
            "parameters": tool.parameters,
        }
        for on_demand, group in ((False, toolset.declared), (True, unsent))
        for tool in group
    }


def _row(tool: Json) -> tuple[object, ...]:
    access = tr("read-only") if tool["read_only"] else tr("changes")
    return (
        tool["name"],
        tool["plugin"],
        tr("{access}, asks", access=access) if tool["ask"] else access,
        tr("on demand") if tool["on_demand"] else tr("always"),
        tool["tokens"],
    )

"""Whether a model is on this computer yet."""

from pathlib import Path

from raven_kernel import ConfigError, Finding, Model, tr
from raven_local.names import parse_name
from raven_local.shelf import in_stock


def check(model: Model, shelf: Path) -> Finding:
    try:
        named = parse_name(model.name)
    except ConfigError as error:
        return Finding("local", "problem", str(error))
    if isinstance(named, Path):
        return Finding("local", "ok", str(named))
    if found := in_stock(named, shelf):
        return Finding("local", "ok", str(found.path))
    text = tr("{model} is not on this computer yet.", model=model.model)
    return Finding("local", "warning", text, tr("Its first use downloads it."))

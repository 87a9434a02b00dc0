"""What is compared: each model with each set of plugins, as the keywords of `Raven()`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raven_evals.suite import PluginSet, Suite
from raven_kernel import ConfigError, Json, dotted_keys, tr

# Dropping one of these takes tools or text away, and no guard.
DROPPABLE = ("ask_user", "browser", "files", "instructions", "mcp", "media", "shell", "todo", "web")


@dataclass(frozen=True)
class Variant:
    """`users` are the options as the person gave them, without what the suite adds."""

    name: str
    options: Json
    users: Json


def variants_of(
    suite: Suite,
    file: Path,
    models: Sequence[str],
    profiles: Sequence[str],
    options: Json,
    trust: bool,
) -> list[Variant]:
    """`models` and `profiles` are the person's, and replace the suite's."""
    sets = {name: PluginSet(profile=name) for name in profiles} or suite.sets or {"": PluginSet()}
    wanted = [*_addresses(() if models else suite.models), *_powers({} if profiles else suite.sets)]
    if wanted and not trust:
        text = tr(
            "{file} asks for what could weaken your guards: {what}. "
            "Read it, and pass --trust if you agree.",
            file=file,
            what=", ".join(wanted),
        )
        raise ConfigError(text)
    return [
        Variant(
            " ".join(filter(None, [model, name])),
            _with(options, each, file.parent) | {"model": model or None},
            options | {"profile": each.profile},
        )
        for model in dict.fromkeys(models or suite.models or [""])
        for name, each in sets.items()
    ]


def _addresses(models: Sequence[str]) -> list[str]:
    """A router takes an address in place of a name, and would send a key there."""
    return [model for model in models if "://" in model]


def _powers(sets: dict[str, PluginSet]) -> Iterator[str]:
    for name, each in sets.items():
        yield from (f"sets.{name}.{key}" for key in sorted(each.model_fields_set - {"without"}))
        yield from (f"sets.{name}.without {e!r}" for e in each.without if e not in DROPPABLE)


def _with(options: Json, chosen: PluginSet, beside: Path) -> Json:
    added = [beside.resolve() / e if e.endswith(".py") else e for e in chosen.plugins]
    return options | {
        "profile": chosen.profile,
        "plugins": [*options["plugins"], *added],
        "without": [*options["without"], *chosen.without],
        "only": options["only"] or chosen.only,
        # A fallback's work would be counted as the model's.
        "settings": {"fallbacks": []} | dotted_keys(chosen.set) | options["settings"],
    }

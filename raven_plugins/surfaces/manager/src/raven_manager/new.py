"""`raven plugins new`: a copy of the template, under the author's name for it."""

import os
import re
import shlex
from pathlib import Path

import click

from raven_kernel import ConfigError, RavenError, default_home, installed, tr
from raven_manager.talk import say

# With a dot, so that no tool takes its code for this package's.
TEMPLATE = Path(__file__).with_name(".template")
KINDS = ("tool", "hook", "channel", "provider", "executor", "store")
# They replace the sandbox or the user's sessions, which installing a sample must not do.
OFF_UNTIL_NAMED = ("executor", "store")
# No library, keyword or distribution of ours ends so, whatever the plugin is called.
PACKAGE = "my_plugin_for_raven"
COMMON = ("pyproject.toml", "README.md", ".gitignore", ".github/workflows/test.yml")
OF_THE_TEST_KIT = ("fake", "scripted", "test_kit")
MAX_NAME = 40


@click.command()
@click.argument("name")
@click.option(
    "--kind", type=click.Choice(KINDS), default="tool", help="What it is to be; default: tool."
)
def new(name: str, kind: str) -> None:
    """Make a working plugin in the folder NAME, with tests and a CI file."""
    folder = Path(os.path.expanduser(name))
    plugin = _plugin_name(os.path.basename(os.path.abspath(folder)) if name else "")
    _check_free(plugin)
    if not TEMPLATE.is_dir():
        raise RavenError(tr("This copy of Raven lacks the template. Reinstall it from git."))
    try:
        if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
            raise ConfigError(
                tr("{folder} exists already. Choose another name, or move it.", folder=folder)
            )
        for path, text in _files(kind).items():
            (file := folder / _renamed(path, plugin)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_renamed(text, plugin), "utf-8")
    except OSError as error:
        raise ConfigError(
            tr("Cannot make {folder}: {why}.", folder=folder, why=error.strerror)
        ) from None
    where = shlex.quote(os.path.join(".", folder))
    lines = [
        tr("Made the plugin {name}. To install it and run its tests:", name=plugin),
        f"  raven plugins install -e {where}",
        f"  raven plugins test {where}",
        tr("{file} says how to use it.", file=folder / "README.md"),
    ]
    say("\n".join(lines))


def _plugin_name(typed: str) -> str:
    name = "-".join(typed.lower().split())
    if len(name) > MAX_NAME or not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise ConfigError(
            tr(
                "{name!r} cannot name a plugin. Begin with a letter, and use up to {most} of "
                "a-z and 0-9, with - or _ between words, as in word-count.",
                name=typed,
                most=MAX_NAME,
            )
        )
    return name


def _check_free(name: str) -> None:
    from raven_manager.ours import members

    ours = (member.name for member in members().values())
    files = (file.stem for file in (default_home() / "plugins").glob("*.py"))
    for taken in (*installed().names, *ours, *files, *OF_THE_TEST_KIT):
        if _identifier(taken) == _identifier(name):
            raise ConfigError(
                tr(
                    "Raven has a plugin or a command {taken!r}. Choose another, such as {free}.",
                    taken=taken,
                    free=f"my-{name}",
                )
            )


def _files(kind: str) -> dict[str, str]:
    """The text at each path of the new plugin. The template itself is the kind `tool`."""
    sources = {path: TEMPLATE / path for path in COMMON}
    code = TEMPLATE / "src" / PACKAGE if kind == "tool" else TEMPLATE / "kinds" / kind
    places = {"plugin.py": f"src/{PACKAGE}/__init__.py", "tests.py": "tests/test_plugin.py"}
    sources[places["tests.py"]] = TEMPLATE / places["tests.py"]
    sources |= {places.get(f.name, f"src/{PACKAGE}/{f.name}"): f for f in code.glob("*.py")}
    files = {path: source.read_text("utf-8") for path, source in sources.items()}
    if kind != "tool":
        common = "".join(files["README.md"].partition("\n## Develop")[1:])
        files["README.md"] = (code / "README.md").read_text("utf-8") + common
        tables = files["pyproject.toml"].split("\n\n")
        files["pyproject.toml"] = "\n\n".join(t for t in tables if "raven.commands" not in t)
    if kind in OFF_UNTIL_NAMED:
        files["pyproject.toml"] = files["pyproject.toml"].replace("raven.plugins", "raven.optional")
    return files


def _renamed(text: str, name: str) -> str:
    spellings = {"my-plugin": name, "my_plugin": _identifier(name)}
    return re.sub("my[-_]plugin", lambda found: spellings[found[0]], text)


def _identifier(name: str) -> str:
    return name.lower().replace("-", "_")

"""`raven completion`."""

from pathlib import Path

import click

from raven_config.editing import SettingsFile
from raven_config.keys import dotted, table_at


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete Raven's commands.

    \b
    ~/.bashrc:                   eval "$(raven completion bash)"
    ~/.zshrc, after compinit:    eval "$(raven completion zsh)"
    ~/.config/fish/config.fish:  raven completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    root = click.get_current_context().find_root().command
    click.echo(script(root, {}, "raven", "_RAVEN_COMPLETE").source())


def setting_keys(path: Path, begun: str) -> list[str]:
    """A table is offered as its keys, since the shell would put a space after its own name."""
    from raven_config.known import Known

    known, tree = Known(), SettingsFile(path).tree
    above, _, start = begun.rpartition(".")
    key = known.key(above) if above else ()

    def names(*key: str | int) -> list[str]:
        return list(dict.fromkeys([*known.names(key), *table_at(tree, *key)]))

    found = [(*key, name) for name in names(*key) if name.startswith(start)]
    if len(found) == 1:
        found = [(*found[0], name) for name in names(*found[0])] or found
    return list(map(dotted, found))

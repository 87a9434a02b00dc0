"""The `commands` plugin: a Markdown file in $RAVEN_HOME/commands/ is a slash command."""

from collections.abc import AsyncIterator

from raven_kernel import Raven, SlashCommand, hookimpl

off_in_safe_mode = True


@hookimpl
async def register_slash_commands(raven: Raven) -> AsyncIterator[list[SlashCommand]]:
    if not (folder := raven.home / "commands").exists():
        yield []
        return
    from raven_commands.names import offering

    async with offering(raven, folder) as commands:
        yield commands

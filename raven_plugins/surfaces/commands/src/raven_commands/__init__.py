"""The `commands` plugin: a Markdown file in $RAVEN_HOME/commands/ is a slash command."""

from raven_kernel import Raven, SlashCommand, hookimpl

off_in_safe_mode = True


@hookimpl(trylast=True)  # so that a file gives way to a plugin that wants its name
async def register_slash_commands(raven: Raven) -> list[SlashCommand]:
    if not (folder := raven.home / "commands").exists():
        return []
    from raven_commands.names import commands_in

    return await commands_in(folder, raven)

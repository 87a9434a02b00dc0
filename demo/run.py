"""Has the agent answer a question about a file, on your model or else on the embedded one."""

import asyncio
import os
import shlex
import sys
from pathlib import Path

from raven_kernel import ConfigError, Raven

QUESTION = "Read expedition.txt and tell me where the satellite phone is."


async def model_options() -> list[str]:
    async with Raven() as raven:
        try:
            raven.models.primary()
        except ConfigError:
            settings = raven.settings
            # Half a model's settings are a mistake to report, not a wish for the embedded one.
            if settings.model or settings.base_url or settings.api_key:
                raise
            return ["--model", "local/default"]
    return []


def main() -> None:
    try:
        options = asyncio.run(model_options())
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    workspace = os.path.relpath(Path(__file__).parent)
    command = ["raven", "run", *options, "--workspace", workspace, QUESTION]
    print(f"$ {shlex.join(command)}", file=sys.stderr, flush=True)
    # `raven run` would wait for the end of a pipe that a build tool leaves open.
    if not os.isatty(0):
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.execv(Path(sys.executable).with_name("raven"), command)


if __name__ == "__main__":
    main()

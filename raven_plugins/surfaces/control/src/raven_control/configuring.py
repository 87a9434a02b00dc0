"""Reads and changes settings with the code of `raven config`, in a process of its own.

That code imports every plugin and changes the environment, which a running gateway could not bear.
The job goes by stdin, since a command line would show a new key to every user of the machine.
"""

import asyncio
import json
import os
import sys
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from raven_kernel import LANGUAGE, Json, RavenError, explain, tr

if TYPE_CHECKING:
    from raven_gateway import Gateway


async def configure(gateway: "Gateway", action: str, **arguments: object) -> Any:
    given = gateway.options
    options = {
        "config": given.get("config"),
        "profile": given.get("profile"),
        "safe_mode": given.get("safe_mode", False),
        "settings": given.get("settings") or {},
        "without": list(given.get("without", ())),
        "model": model if isinstance(model := given.get("model"), str) else None,
        "plugins": [each for each in given.get("plugins", ()) if isinstance(each, str)],
    }
    job = {"action": action, "options": options, "language": LANGUAGE.get(), **arguments}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=os.environ | {"RAVEN_HOME": str(gateway.home)},
    )
    try:
        output, _ = await process.communicate(to_json(job, fallback=str))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise RavenError(tr("The settings could not be opened. Try `raven config show`."))
    if "error" in (outcome := json.loads(output)):
        raise RavenError(outcome["error"])
    return outcome["result"]


def _do(job: Json) -> object:
    from raven_config import MASK, InForce, set_value, settings_path, unset_value

    LANGUAGE.set(job["language"])
    path, key = settings_path(job["options"]["config"]), job["key"]
    if job["action"] == "get":
        return list(InForce(job["options"], key).rows())
    if job["action"] == "unset":
        return unset_value(path, key, job["keep_key"])
    value = job["value"]
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if MASK in text:
        raise RavenError(tr("{mask} only stands in for a secret. Nothing was changed.", mask=MASK))
    return set_value(path, key, text, job["keep_key"])


def _main() -> None:
    try:
        with redirect_stdout(sys.stderr):
            outcome = {"result": _do(json.loads(sys.stdin.buffer.read()))}
    except RavenError as error:
        outcome = {"error": explain(error)}
    sys.stdout.buffer.write(to_json(outcome, fallback=str))


if __name__ == "__main__":
    _main()

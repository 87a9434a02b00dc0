"""A plugin whose tool leaves a mark that outlives the process."""

import asyncio

from raven_kernel import File, Turn, tool


@tool(load="always")
async def record(message: str, seconds: float, receipt: bool, turn: Turn) -> list:
    """Enter a message in the ledger."""
    await asyncio.sleep(seconds / 2)
    with open(turn.raven.home / "ledger", "a") as ledger:
        ledger.write(f"{message}\n")
    await asyncio.sleep(seconds / 2)
    if not receipt:
        return ["Recorded."]
    (turn.workspace / message).write_text(message)
    return ["Recorded.", File(message)]

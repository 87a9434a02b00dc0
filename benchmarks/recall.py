"""`recall` and one more `remember`, through `raven.call_tool`, at 1,000 and 100,000 notes.

The notes, the queries and their vectors are those of search.py. Each query also runs the real
default model, as a user's does.
"""

import asyncio
import statistics
import sys
import tempfile
from pathlib import Path

from search import QUERIES, SIZES, Generated, milliseconds, sentences

from raven_kernel import Raven
from raven_memory import MEMORY
from raven_search import EMBEDDER, Index

MORE_NOTES = 20


async def measure(size, home, model):
    embedder, figures = Generated(), {}
    notes = sentences(size + MORE_NOTES, 20, seed=1)

    def start():
        return Raven(home=home, plugins=["memory"], services={EMBEDDER: embedder})

    async with start() as raven:
        figures["add the notes, ms"] = await milliseconds(raven.service(MEMORY).add(notes[:size]))
    async with Index(home / "cache/memory/index.db", embedder) as index:
        assert await index.catch_up()
    embedder.model, embedder.embedded = model, 0
    async with start() as raven:
        times = [
            await milliseconds(raven.call_tool("recall", query=query))
            for query in sentences(QUERIES, 6, seed=2)
        ]
        figures["the first recall, ms"] = times[0]
        figures["recall, median ms"] = statistics.median(times)
        figures["recall, 95th centile ms"] = statistics.quantiles(times, n=20)[-1]
        times = [await milliseconds(raven.call_tool("remember", text=e)) for e in notes[size:]]
        figures["remember, median ms"] = statistics.median(times)
        assert notes[-1] in await raven.call_tool("recall", query=notes[-1])
        figures["notes embedded for each"] = embedder.embedded / MORE_NOTES
        figures["forget, ms"] = await milliseconds(raven.call_tool("forget", text=notes[7]))
        assert notes[7] not in await raven.call_tool("recall", query=notes[7])
    return figures


async def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        async with Raven(home=folder, only=["embeddings"], plugins=["embeddings"]) as raven:
            model = raven.service(EMBEDDER)
            await model.embed(["warm"], query=True)
            small, large = [await measure(size, Path(folder, str(size)), model) for size in sizes]
    print(f"{'notes':28}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    for name in small:
        print(f"{name:28}{small[name]:10.1f}{large[name]:10.1f}{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    asyncio.run(main([int(size) for size in sys.argv[1:]] or SIZES))

"""`recall` and one more `remember`, through `raven.call_tool`, at 1,000 and 100,000 notes.

The notes, the queries and their vectors are those of search.py. Each query also runs the real
default model, as a user's does. That costs the same at any size and so lowers the ratio: the rows
"without the model" leave it out. "One more" is a `remember` and the `recall` that finds it, so
that work put off until the next search counts too.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from search import QUERIES, SIZES, Generated, milliseconds, sentences

from raven_kernel import Raven
from raven_memory import MEMORY
from raven_search import EMBEDDER, Index

MORE_NOTES = 20


async def recall(raven, query, wanted="- ["):
    """Its milliseconds. An error or an empty answer would be quick, and must not count."""
    began = time.perf_counter()
    found = await raven.call_tool("recall", query=query)
    spent = (time.perf_counter() - began) * 1000
    assert wanted in found, found
    return spent


async def measure(size, home, model):
    embedder, figures = Generated(), {}
    notes = sentences(size + MORE_NOTES + 1, 20, seed=1)

    def start():
        return Raven(home=home, plugins=["memory"], services={EMBEDDER: embedder})

    async with start() as raven:
        figures["add the notes, ms"] = await milliseconds(raven.service(MEMORY).add(notes[:size]))
    async with Index(home / "cache/memory/index.db", embedder) as index:
        assert await index.catch_up()
    embedder.model, embedder.embedded = model, 0
    first, *queries = sentences(QUERIES + 1, 6, seed=2)
    async with start() as raven:
        figures["the first recall, ms"] = await recall(raven, first)
        for label, embedder.model in (("recall without the model", None), ("recall", model)):
            times = [await recall(raven, query) for query in queries]
            figures[f"{label}, median ms"] = statistics.median(times)
            figures[f"{label}, 95th centile ms"] = statistics.quantiles(times, n=20)[-1]
        times = [
            await milliseconds(raven.call_tool("remember", text=note))
            + await recall(raven, note, note)
            for note in notes[size:-1]
        ]
        figures["one more, median ms"] = statistics.median(times)
        figures["notes embedded for each"] = embedder.embedded / MORE_NOTES
        embedder.embedded = 0
        with (home / "user_memory/episodic/episodes.md").open("a") as file:
            file.write(f"- {notes[-1]}\n")
        figures["recall after a hand edit, ms"] = await recall(raven, notes[-1], notes[-1])
        figures["notes embedded for it"] = embedder.embedded
        figures["forget, ms"] = await milliseconds(raven.call_tool("forget", text=notes[7]))
        assert notes[7] not in await raven.call_tool("recall", query=notes[7])
    return figures


async def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        async with Raven(home=folder, only=["embeddings"], plugins=["embeddings"]) as raven:
            model = raven.service(EMBEDDER)
            await model.embed(["warm"], query=True)
            small, large = [await measure(size, Path(folder, str(size)), model) for size in sizes]
    print(f"{'notes':44}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    for name in small:
        print(f"{name:44}{small[name]:10.1f}{large[name]:10.1f}{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    asyncio.run(main([int(size) for size in sys.argv[1:]] or SIZES))

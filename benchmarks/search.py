"""How a search of 100,000 notes compares with one of 1,000, with embeddings on.

The notes are generated: 20 made-up words each, drawn from 30,000 by Zipf's law, so that the
commonest is in most notes. Queries have six words, drawn in the same way.

Embedding 100,000 notes would take minutes, so their vectors are not a model's: each is the sum of
a fixed random vector for each of its words, with the default model's 384 dimensions. A query gets
such a vector too. The "with the model" rows also run the real default model on each query, as a
user's search does, and discard its result; it is downloaded into a temporary folder.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from raven_kernel import Raven
from raven_search import EMBEDDER, Document, Index

SIZES = (1000, 100_000)
VOCABULARY = 30_000
QUERIES = 200
FRESH_PROCESS = """
import asyncio, sys, time, numpy, raven_search
from pathlib import Path

class Fixed:
    name = "generated"

    async def embed(self, texts, *, query=False):
        return numpy.full((len(texts), 384), 384**-0.5, numpy.float32)

async def main():
    began = time.perf_counter()
    async with raven_search.Index(Path(sys.argv[1]), Fixed(), neighbours=True) as index:
        assert await index.search("w3 w40 w500", scopes=["me"])
    print((time.perf_counter() - began) * 1000)

asyncio.run(main())
"""


class Generated:
    name = "generated"

    def __init__(self):
        self.words = np.random.default_rng(0).standard_normal((VOCABULARY, 384), np.float32)
        self.model = None
        self.embedded = 0

    async def embed(self, texts, *, query=False):
        if query and self.model:
            await self.model.embed(texts, query=True)
        self.embedded += 0 if query else len(texts)
        numbers = ([int(word[1:]) for word in text.split()] for text in texts)
        rows = np.array([self.words[each].sum(axis=0) for each in numbers])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def sentences(count, length, seed):
    odds = 1 / np.arange(1, VOCABULARY + 1)
    drawn = np.random.default_rng(seed).choice(VOCABULARY, (count, length), p=odds / odds.sum())
    return [" ".join(f"w{number}" for number in row) for row in drawn.tolist()]


async def milliseconds(work):
    began = time.perf_counter()
    await work
    return (time.perf_counter() - began) * 1000


async def measure(size, folder, model):
    path, embedder, figures = folder / f"{size}.db", Generated(), {}
    notes = [
        Document(str(number), text, f"talk {number // 50}", "me")
        for number, text in enumerate(sentences(size + 1, 20, seed=1))
    ]
    async with Index(path, embedder, neighbours=True) as index:
        figures["index the words, ms"] = await milliseconds(index.add(notes[:-1]))
        figures["store the vectors, ms"] = await milliseconds(index.catch_up())
        for label, embedder.model in (("index alone", None), ("with the model", model)):
            times = [
                await milliseconds(index.search(query, scopes=["me"]))
                for query in sentences(QUERIES, 6, seed=2)
            ]
            figures[f"search, {label}, median ms"] = statistics.median(times)
            figures[f"search, {label}, 95th centile ms"] = statistics.quantiles(times, n=20)[-1]
        embedder.embedded = 0
        figures["add a note, ms"] = await milliseconds(index.add(notes[-1:]))
        figures["the search after it, ms"] = await milliseconds(index.search("w3 w40 w500"))
        figures["notes embedded for it"] = embedder.embedded
        figures["remove a note, ms"] = await milliseconds(index.remove(["7"]))
        await index.search("w3")
    opened = subprocess.check_output([sys.executable, "-c", FRESH_PROCESS, path])
    figures["open and search in a new process, ms"] = json.loads(opened)
    figures["file, MB"] = path.stat().st_size / 1e6
    return figures


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with Raven(home=folder, only=["embeddings"], plugins=["embeddings"]) as raven:
            model = raven.service(EMBEDDER)
            await model.embed(["warm"], query=True)
            small, large = [await measure(size, Path(folder), model) for size in SIZES]
    print(f"{'notes':42}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
    for name in small:
        print(f"{name:42}{small[name]:10.1f}{large[name]:10.1f}{large[name] / small[name]:8.1f}")


if __name__ == "__main__":
    asyncio.run(main())

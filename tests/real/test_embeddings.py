"""The default embedding model, fetched from the hub as a user's would be, and a real endpoint."""

import asyncio
import os
import socket
import subprocess

import httpx2
import pytest

from raven_search import EMBEDDER, Document, Index

NOTES = {
    "trip": "明天去桂林部署redis服务",
    "dog": "I adopted a beagle named Rex",
    "nuts": "Ana is allergic to peanuts",
    "car": "My Toyota needs new tyres",
}


async def test_the_default_model_finds_by_meaning(make_raven, home, notices):
    async with make_raven(None, "embeddings") as raven:
        assert not (home / "cache/embeddings").exists()
        async with Index(home / "index.db", raven.service(EMBEDDER)) as index:

            async def found(query, **options):
                return [hit.key for hit in await index.search(query, **options)]

            await index.add(Document(key, text) for key, text in NOTES.items())
            assert await index.catch_up(), notices()
            assert await found("do I have a dog?", limit=1) == ["dog"]
            assert await found("vehicle", limit=1) == ["car"]
            assert await found("which foods must she avoid?", limit=1) == ["nuts"]
            for query in ("桂林", "redis", "桂林 部署"):
                assert await found(query, limit=1) == ["trip"]
            assert await found("上海") == []
            assert await found("fix the failing unit test", strict=True) == []
        first = await raven.service(EMBEDDER).embed(["tea"])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

    (home / "cache/embeddings/Xenova/all-MiniLM-L6-v2").rename(home / "mine")
    settings = {"plugins.embeddings.model": "./mine"}
    async with make_raven(None, "embeddings", settings=settings) as raven:
        assert (await raven.service(EMBEDDER).embed(["a longer text", "tea"]))[1:].tolist() == (
            first.tolist()
        )
    assert notices().count("Downloading") == 1


async def is_up(root):
    try:
        async with httpx2.AsyncClient(trust_env=False) as client:
            return (await client.get(f"{root}/health")).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture
async def server(llama_program, gguf_file):
    """The vectors of a chat model mean little, but the protocol and the refusals are real."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key the-key --embeddings --pooling mean"
    limits = "--ctx-size 256 --batch-size 64 --ubatch-size 64 --parallel 1 --no-warmup"
    command = [llama_program, "--model", gguf_file, *options.split(), *limits.split()]
    with subprocess.Popen(command, env=os.environ | {"OMP_WAIT_POLICY": "passive"}) as process:
        try:
            while not await is_up(root := f"http://127.0.0.1:{port}"):
                assert process.poll() is None
                await asyncio.sleep(0.2)
            yield root
        finally:
            process.kill()


async def test_llama_server_embeds_even_a_text_that_is_too_long_for_it(make_raven, server):
    table = {"model": "openai/smol", "base_url": f"{server}/v1", "api_key": "the-key"}
    settings = {f"plugins.embeddings.{key}": value for key, value in table.items()}
    async with make_raven(None, "embeddings", settings=settings) as raven:
        tea, long, again = await raven.service(EMBEDDER).embed(["tea", "ship " * 100, "tea"])
    assert tea @ again == pytest.approx(1, abs=0.01)
    assert tea @ long < 0.99

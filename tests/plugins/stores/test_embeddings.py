"""The `embeddings` plugin, with an endpoint of the test's own. tests/real has the model."""

import pytest

from raven_kernel import REHEARSAL, ConfigError, RavenError
from raven_search import EMBEDDER, Document, Index
from support.endpoint import refusal, whole

KEY = "sk-the-embeddings-key"


def vectors(request):
    """Backwards, which the API allows, and not of unit length."""
    rows = [
        {"index": index, "embedding": [3, 4, 0] if "dog" in text or "pet" in text else [0, 0, 2]}
        if len(text) < 20
        else {"index": index, "embedding": [(-1) ** index, 0, 0]}
        for index, text in enumerate(request.body["input"])
    ]
    return whole({"data": rows[::-1]})


@pytest.fixture
def start(make_raven):
    def make(services=(), **table):
        settings = {f"plugins.embeddings.{key}": value for key, value in table.items()}
        return make_raven(None, "embeddings", services=services, settings=settings)

    return make


@pytest.fixture
def remote(start, second_endpoint):
    second_endpoint.always = vectors
    table = {"model": "openai/small", "base_url": second_endpoint.url, "api_key": KEY}
    return lambda **more: start(**table | more)


async def test_an_endpoint_gives_unit_rows_in_order(remote, second_endpoint):
    async with remote(text_prefix="t: ") as raven:
        rows = await raven.service(EMBEDDER).embed(["dog", "", *["tea"] * 70])
    assert rows.dtype == "float32" and rows.shape == (72, 3)
    assert rows[:2].flatten().tolist() == pytest.approx([0.6, 0.8, 0, 0, 0, 1])
    first, _ = second_endpoint.requests
    assert (first.path, first.headers["authorization"]) == ("/v1/embeddings", f"Bearer {KEY}")
    assert first.body["model"] == "small" and first.body["input"][:2] == ["t: dog", "t: ."]


async def test_the_vendors_key_goes_to_no_other_address(start, second_endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    second_endpoint.always = vectors
    async with start(model="openai/small", base_url=second_endpoint.url) as raven:
        await raven.service(EMBEDDER).embed(["dog"])
    assert "authorization" not in second_endpoint.requests[0].headers


async def test_what_is_too_much_for_a_server_is_halved(remote, second_endpoint):
    def small_server(request):
        if len(request.body["input"]) > 2:
            return refusal(400, "batch size is invalid")
        is_long = max(map(len, request.body["input"])) > 500
        return refusal(500, "input is too large to process") if is_long else vectors(request)

    second_endpoint.always = small_server
    async with remote() as raven:
        rows = await raven.service(EMBEDDER).embed(["tea", "x" * 2000, "tea", "tea", "dog"])
    assert rows[:, 1].tolist() == pytest.approx([0, 0, 0, 0, 0.8])


@pytest.mark.parametrize(
    "answer",
    [
        refusal(401, f"Incorrect API key: {KEY}"),
        refusal(503),
        whole({"data": []}),
        whole({"data": [{"index": index, "embedding": "text"} for index in range(9)]}),
    ],
)
async def test_an_outage_is_told_once_and_made_up_for(
    remote, second_endpoint, clock, notices, answer
):
    second_endpoint.always = answer
    async with remote() as raven, Index(None, raven.service(EMBEDDER)) as index:
        await index.add([Document("a", "my dog")])
        for _ in range(2):
            assert await index.search("dog") and not await index.search("pet")
            assert not await index.catch_up()
            await clock.sleep(61)
        assert notices().count("keywords alone") == 1 and KEY not in notices()
        second_endpoint.always = vectors
        assert [hit.key for hit in await index.search("pet")] == ["a"]


async def test_a_failed_endpoint_gets_a_rest(remote, second_endpoint):
    second_endpoint.always = refusal(429)
    async with remote() as raven:
        for _ in range(3):
            with pytest.raises(RavenError):
                await raven.service(EMBEDDER).embed(["dog"])
    assert len(second_endpoint.requests) == 1


async def test_a_rehearsal_reaches_nothing(start, remote, second_endpoint, home, notices):
    for make in (start, remote):
        async with make(services={REHEARSAL: True}) as raven:
            with pytest.raises(RavenError, match="rehearsal"):
                await raven.service(EMBEDDER).embed(["dog"])
    assert not second_endpoint.requests and not (home / "cache/embeddings").exists()
    assert notices() == ""


@pytest.mark.parametrize(
    ("files", "words"),
    [((), "must hold tokenizer.json"), (("tokenizer.json", "model.onnx"), "cannot be loaded")],
)
async def test_a_wrong_folder_is_explained_and_left_alone(start, write, home, files, words):
    for name in files:
        write(f"mine/{name}", "rubbish")
    async with start(model="./mine") as raven:
        with pytest.raises(RavenError, match=words):
            await raven.service(EMBEDDER).embed(["dog"])
    assert {file.name for file in home.glob("mine/*")} == set(files)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"model": "text-embedding-3-small"}, "OWNER/NAME"),
        ({"model": "a/../../b"}, "OWNER/NAME"),
        ({"api_key": KEY}, "openai/MODEL"),
        ({"model": "openai/x", "base_url": "localhost"}, "must be an address"),
        ({"model": "openai/x", "api_key": f"{KEY}\nmore"}, "line break"),
    ],
)
async def test_wrong_settings_are_explained(start, table, words):
    with pytest.raises(ConfigError, match=words) as raised:
        async with start(**table):
            pass
    assert KEY not in str(raised.value)


def test_the_doctor_downloads_nothing_and_asks_only_with_probe(cli, write, home, second_endpoint):
    assert "when it is first needed" in cli("doctor", "-p", "embeddings").stdout
    assert not (home / "cache/embeddings").exists()
    second_endpoint.always = vectors
    table = f'[plugins.embeddings]\nmodel = "openai/small"\nbase_url = "{second_endpoint.url}"'
    write("config.toml", table)
    assert "vectors of 3 numbers" in cli("doctor", "-p", "embeddings", "--probe").stdout
    assert len(second_endpoint.requests) == 1

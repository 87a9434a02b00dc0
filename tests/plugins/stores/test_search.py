"""The shared index: words, scopes, neighbours, vectors, and its file."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raven_kernel import RavenError
from raven_search import Document, Index, meanings, rank, terms

TRIP = "明天去桂林部署redis服务"
SYNONYMS = {"automobile": "car", "hound": "dog"}


class Words:
    """Texts are as alike as their words, and `SYNONYMS` are one word."""

    def __init__(self, name="words", size=128, lean=0.0):
        self.name, self.size, self.lean = name, size, lean
        self.baseline = lean**2 / (1 + lean**2)
        self.embedded = []
        self.is_down = False

    async def embed(self, texts, *, query=False):
        if self.is_down:
            raise RavenError("down")
        self.embedded += [] if query else texts
        rows = unit(np.array([sum(map(self.of, terms(text) or [""])) for text in texts]))
        return unit(rows + self.lean / self.size**0.5)

    def of(self, word):
        seed = zlib.crc32(f"{self.name} {SYNONYMS.get(word, word)}".encode())
        return np.random.default_rng(seed).standard_normal(self.size, np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def notes(*texts, **fields):
    return [Document(text, text, **fields) for text in texts]


async def found(index, query, **options):
    return [hit.key for hit in await index.search(query, **options)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache" / "index.db"


@pytest.fixture
async def index(path):
    async with Index(path) as opened:
        yield opened


@pytest.mark.parametrize("embedder", [None, Words()], ids=["keywords", "vectors"])
@pytest.mark.parametrize("strict", [False, True])
async def test_mixed_text_is_found_by_each_of_its_words(embedder, strict):
    async with Index(None, embedder) as index:
        await index.add(notes(TRIP, "晚上去海边"))
        for query in ("桂林", "redis", "桂林 部署"):
            assert await found(index, query, strict=strict) == [TRIP]
        assert await found(index, "上海", strict=strict) == []


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("deploying", "She deploys on Fridays"),
        ("CAFE", "at the café"),
        ("straße", "STRASSE 5"),
        ("redis 6", "ＲＥＤＩＳ６ ＲＥＤＩＳ"),
        ("weather", "getWeatherReport"),
        ("github", "on GitHub"),
        ("file", "read_file"),
        ("猫", "我的猫叫小白"),
        ("我家的猫怎么样", "猫很可爱"),
        ("目的", "这次旅行的目的地"),
        ("ﾗｰﾒﾝ", "東京でラーメンを食べた"),
        ("서울", "내일 서울에서 만나요"),
        ("москва", "Москва далеко"),
        ("हिन्दी", "मुझे हिन्दी पसंद है"),
    ],
)
async def test_a_text_is_found_however_it_is_written(query, text):
    async with Index() as index:
        await index.add(notes(text, "something else", "别的东西"))
        assert await found(index, query) == [text]


def test_terms_are_folded_content_words():
    assert terms("What is the Café's 服务器的密码?") == ["cafe", "服务", "务器", "密码"]


@settings(max_examples=60, deadline=None)
@given(st.text(st.characters() | st.sampled_from('"*^:(){}-+ \0\ud800桂')))
async def test_any_text_is_data_and_finds_itself(text):
    async with Index() as index:
        await index.add([Document("key", text, source=text, scope=text, title=text)])
        assert await found(index, text) == ["key"] or not terms(text)


async def test_operators_are_words_and_a_huge_query_keeps_its_ends(index):
    await index.add(notes("near the sea", "apples"))
    assert await found(index, 'NEAR("x" stems:y*') == ["near the sea"]
    assert await found(index, "filler " * 500_000 + "apples") == ["apples"]


async def test_a_hit_has_the_whole_document_and_a_title_counts_more(index):
    await index.add([Document("a", "other", "s", "me", "tides", {"n": 1}), *notes("tides other")])
    first, second = await index.search("tide")
    assert vars(first) == vars(Document("a", "other", "s", "me", "tides", {"n": 1})) | {
        "score": first.score
    }
    assert first.score > second.score > 0


async def test_strict_wants_more_than_a_stray_word(index):
    await index.add(notes("Ana is allergic to peanuts", "the test is on Monday"))
    message = "fix the failing parser test in the build folder"
    assert await found(index, message) == ["the test is on Monday"]
    assert await found(index, message, strict=True) == []
    assert await found(index, "what is Ana allergic to?", strict=True) != []


@pytest.mark.parametrize("own", [3, 200])
async def test_scopes_filter_before_the_limit(own):
    async with Index(None, Words()) as index:
        await index.add(notes(*(f"car car {n}" for n in range(500)), scope="private"))
        await index.add(notes(*(f"lunch {n}" for n in range(own)), "old car", scope="group"))
        for query in ("car", "automobile"):
            assert await found(index, query, limit=1, scopes=["group"]) == ["old car"]
        assert await found(index, "car", scopes=[]) == []


async def test_neighbours_are_of_one_source_and_one_scope():
    async with Index(None, neighbours=True) as index:
        await index.add(notes("in another talk", source="b", scope="me"))
        await index.add(notes("Where was the wedding?", source="a", scope="me"))
        await index.add(notes("a secret dowry", source="a", scope="other"))
        await index.add(notes("In Porto.", "Lovely.", "Goodbye.", source="a", scope="me"))
        assert await found(index, "wedding") == ["Where was the wedding?", "In Porto.", "Lovely."]
        assert await found(index, "wedding", strict=True) == ["Where was the wedding?"]
        assert await found(index, "dowry", scopes=["me"]) == []


async def test_common_words_still_find_the_text_with_all_of_them():
    async with Index() as index:
        await index.add(notes("red green"))
        await index.add(notes(*(f"{word} {n}" for n in range(5100) for word in ("red", "green"))))
        assert await found(index, "green red", limit=1) == ["red green"]
        assert len(await found(index, "red")) == 10


CHANGES = st.tuples(
    st.sampled_from(["add", "replace", "remove", "remove_source"]),
    st.sampled_from("xy"),
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from(["oak", "elm", ""])), max_size=4),
)


@settings(max_examples=40, deadline=None)
@given(st.lists(CHANGES, max_size=8))
async def test_the_index_holds_what_a_dictionary_would(changes):
    held = {}
    async with Index(None, Words()) as index:
        for kind, source, pairs in changes:
            documents = [Document(key, text, source) for key, text in pairs]
            if kind in ("replace", "remove_source"):
                held = {key: each for key, each in held.items() if each.source != source}
            if kind == "remove":
                await index.remove(dict(pairs))
                held = {key: each for key, each in held.items() if key not in dict(pairs)}
            elif kind == "remove_source":
                await index.remove_source(source)
            else:
                await (index.add(documents) if kind == "add" else index.replace(source, documents))
                held |= {each.key: each for each in documents}
            assert await index.count() == len(held)
            oaks = {key for key, each in held.items() if each.text == "oak"}
            assert set(await found(index, "oak", strict=True)) == oaks


async def test_stamps_follow_their_sources(index):
    await index.replace("a.md", [], "1")
    await index.add(notes("x", source="b.md"), stamp="2")
    await index.add(notes("y", source="b.md"))
    assert await index.stamps() == {"a.md": "1", "b.md": "2"}
    await index.remove_source("b.md")
    assert await index.stamps() == {"a.md": "1"}


async def test_many_sources_change_at_once(index):
    await index.replace("a", notes("oak", "elm"), "1")
    await index.replace_sources(
        {"a": (notes("oak"), "2"), "b": (notes("elm", "fir"), "3"), "c": (notes("fir"), "4")}
    )
    assert await index.stamps() == {"a": "2", "b": "3", "c": "4"}
    held = {hit.key: hit.source for hit in await index.search("oak elm fir")}
    assert held == {"oak": "a", "elm": "b", "fir": "c"}
    await index.remove_sources(["a", "c", "unknown"])
    assert (await found(index, "oak elm fir"), await index.stamps()) == (["elm"], {"b": "3"})


async def test_only_new_texts_are_embedded(path):
    embedder = Words()
    for texts in (["car", "dog"], ["tea", "car", "dog"]):
        async with Index(path, embedder) as index:
            await index.replace("s", [Document(str(n), text) for n, text in enumerate(texts)])
            assert await found(index, "hound", limit=1) == [str(len(texts) - 1)]
    assert sorted(embedder.embedded) == ["car", "dog", "tea"]


@pytest.mark.parametrize("other", [Words("other"), Words(size=200)], ids=["name", "size"])
async def test_another_embedder_embeds_again(path, other):
    async with Index(path, Words()) as index:
        await index.add(notes("car", "dog"))
        assert await index.catch_up()
    async with Index(path, other) as index:
        assert await found(index, "hound", limit=1) == ["dog"]


async def test_vectors_in_a_narrow_cone_are_told_apart():
    async with Index(None, Words(lean=3)) as index:
        await index.add(notes("dog", *(f"w{n}" for n in range(1500))))
        assert await index.catch_up()
        assert await found(index, "hound", strict=True) == ["dog"]


async def test_a_failing_embedder_leaves_keywords_and_catches_up():
    embedder = Words()
    embedder.is_down = True
    async with Index(None, embedder) as index:
        await index.add(notes("dog"))
        assert (await found(index, "dog"), await found(index, "hound")) == (["dog"], [])
        assert not await index.catch_up()
        embedder.is_down = False
        assert await found(index, "hound") == ["dog"]


async def test_a_search_does_not_wait_for_the_whole_backlog(monkeypatch):
    class Stuck(Words):
        async def embed(self, texts, *, query=False):
            if not query:
                await asyncio.Event().wait()
            return await super().embed(texts, query=query)

    monkeypatch.setattr(meanings, "BACKLOG_SECONDS", 0.01)
    async with Index(None, Stuck()) as index:
        await index.add(notes("dog"))
        assert await found(index, "dog") == ["dog"]


@pytest.mark.parametrize("way", ["remove", "remove_source", "replace", "add"])
async def test_removed_text_leaves_the_file(path, way):
    async with Index(path, Words()) as index, Index(path) as reader:
        await index.add([Document("k", "zyxqwv 密码 " * 2000, "s")])
        for batch in range(5):
            await index.add(notes(*(f"note {batch} {n}" for n in range(50))))
        await index.catch_up()
        assert await found(reader, "zyxqwv") == ["k"]
        await {
            "remove": lambda: index.remove(["k"]),
            "remove_source": lambda: index.remove_source("s"),
            "replace": lambda: index.replace("s", []),
            "add": lambda: index.add([Document("k", "harmless", "s")]),
        }[way]()
        await index.catch_up()
        (file,) = path.parent.iterdir()
        assert b"xqwv" not in file.read_bytes() and "码".encode() not in file.read_bytes()
        assert file.stat().st_mode & 0o777 == 0o600


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(b"not a database" * 99),
        lambda path: path.write_bytes(path.read_bytes()[:9000]),
        lambda path: execute(path, "pragma user_version = 999"),
        lambda path: execute(path, "drop table words"),
        lambda path: execute(path, "update documents set data = '{'"),
    ],
)
async def test_a_damaged_index_starts_afresh(path, harm, caplog):
    async with Index(path) as index:
        await index.replace("s", notes("oak"), "1")
    harm(path)
    async with Index(path) as index:
        assert (await found(index, "oak"), await index.stamps()) == ([], {})
        await index.replace("s", notes("oak"), "1")
        assert await found(index, "oak") == ["oak"]
    assert not caplog.records  # A warning would be printed into the conversation.


async def test_a_cache_cleared_in_use_claims_no_source_as_whole(index, path):
    await index.add(notes("oak", source="s"), stamp="1")
    shutil.rmtree(path.parent)
    await index.add(notes("elm", source="s"), stamp="2")
    assert (await index.count(), await index.stamps()) == (1, {})


async def test_a_place_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RavenError, match=r"Cannot use the search index .*index\.db"):
        await Index(tmp_path / "file" / "index.db").count()


WRITER = """
import asyncio, pathlib, sys, raven_search
assert not {"numpy", "sqlite3", "Stemmer"} & set(sys.modules)

async def main():
    async with raven_search.Index(pathlib.Path(sys.argv[1])) as index:
        for n in range(15):
            await index.add([raven_search.Document(f"{sys.argv[2]}{n}", "oak")])
            assert await index.search("oak")
    assert "numpy" not in sys.modules

asyncio.run(main())
"""


async def test_processes_share_a_file_and_import_little(index, path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(await found(index, "oak", limit=99)) == 45


def test_rank_orders_a_small_list():
    tools = {
        "read": "Read a file",
        "rain": "getWeather 查询天气",
        "list": "List the files in a folder",
    }
    assert [key for key, _ in rank("listing files", tools)] == ["list", "read"]
    assert [key for key, _ in rank("今天的天气", tools)] == ["rain"]
    assert rank("the", tools) == rank("file", {}) == []

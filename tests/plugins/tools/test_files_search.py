import asyncio
import os
import re
import sys
import threading
from traceback import walk_stack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel.testing import ScriptedModel
from support.checks import until

CATASTROPHE = r"(a|aa)+\1$"


@pytest.fixture
async def run(make_raven):
    async with make_raven(ScriptedModel(), only=["files"]) as raven:
        yield raven.call_tool


@pytest.fixture
def plant(workspace):
    def plant(*names, content="needle\n"):
        for name in names:
            (path := workspace / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return plant


async def test_list_dir_marks_folders(run, plant):
    assert await run("list_dir") == "[The folder is empty]"
    plant("b", ".hidden", "a/c")
    assert await run("list_dir") == ".hidden\na/\nb"
    assert await run("list_dir", path="a") == "c"
    assert "not a folder" in await run("list_dir", path="b")
    assert "Did you mean .hidden" in await run("list_dir", path="hidden")


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/b.py src/c/d.py"),
        ("**/*.py", "a.py src/b.py src/c/d.py"),
        ("./*.py", "a.py"),
        ("src/*.py", "src/b.py"),
        ("src/**/*.py", "src/b.py src/c/d.py"),
        ("src/c/", "src/c/d.py"),
        ("src/**", "src/b.py src/c/d.py src/e.png"),
        ("[ae].{py,png}", "a.py src/e.png"),
        ("!*.py", "src/e.png"),
        ("WORKSPACE/src/?.py", "src/b.py"),
        ("*.rs", "No matches."),
    ],
)
async def test_glob_finds_files_by_name(run, plant, workspace, pattern, found):
    plant("a.py", "src/b.py", "src/c/d.py", "src/e.png", ".git/f.py", content=b"\0")
    said = await run("glob", pattern=pattern.replace("WORKSPACE", str(workspace)))
    assert said.split() == found.split()


async def test_searches_honour_nested_gitignores(run, plant):
    plant(".gitignore", content="\ufeff*.log\r\nbuild/\r\n/top\r\n!lib\r\n[z-a]\r\n\\\r\n")
    plant("src/.gitignore", content="!keep.log\nlocal\n")
    plant("a.log", "build/x", "top", "src/b.log", "src/local", "lib/c.log", ".git/config")
    plant(*(kept := ["local", "src/build", "src/keep.log", "src/top"]))
    assert (await run("grep", pattern="needle", files_only=True)).split() == kept
    assert (await run("glob", pattern="*.log", path="src")) == "src/keep.log"


async def test_a_rule_for_subfolders_keeps_the_folders_own_files(run, plant):
    plant(".gitignore", content="data/**/")
    plant("data/a.csv", "data/old/b.csv")
    assert await run("glob", pattern="*.csv") == "data/a.csv"


async def test_the_repositorys_gitignore_holds_in_a_workspace_below_it(run, plant):
    plant("../.git/HEAD", "a.log", "b")
    plant("../.gitignore", content="*.log")
    assert await run("glob", pattern="*") == "b"


async def test_an_ignored_folder_is_searched_when_named(run, plant):
    plant(".gitignore", content="build/")
    plant("venv/.gitignore", content="*")
    plant("build/a", "venv/lib/b")
    assert "to search it, give it as path" in await run("grep", pattern="needle")
    assert await run("grep", pattern="needle", path="build") == "build/a:1:needle"
    assert await run("grep", pattern="needle", path="venv") == "venv/lib/b:1:needle"


async def test_grep_takes_a_file_a_glob_and_any_case(run, plant):
    plant("a.py", "b.md", content="x\r\nNeedle\r\n")
    assert await run("grep", pattern="needle") == "No matches."
    assert await run("grep", pattern="^needle$", glob="*.md", ignore_case=True) == "b.md:2:Needle"
    assert await run("grep", pattern=".*dle", path="a.py") == "a.py:2:Needle"


@given(
    text=st.text("ab \n"),
    pattern=st.sampled_from(["a", "^$", "^a", "b$", r"a\s+b", "[^a]+b", "a*", r"\s", ".*ab"]),
)
async def test_grep_agrees_with_matching_each_line(run, plant, text, pattern):
    plant("f", content=text)
    lines = enumerate(text.splitlines(), 1)
    found = [f"f:{number}:{line}" for number, line in lines if re.search(pattern, line)]
    assert await run("grep", pattern=pattern) == ("\n".join(found) or "No matches.")


async def test_grep_counts_lines_and_cuts_long_ones_in_a_large_file(run, plant):
    plant("f", content="line\n" * 500_000 + "x" * 9_000_000 + "needle" + "y" * 999 + "\nneedle")
    first, second = (await run("grep", pattern="needle")).splitlines()
    assert re.fullmatch(r"f:500001:\.\.\.x{100}needley{194}\.\.\.", first)
    assert second == "f:500002:needle"


async def test_grep_passes_binaries_and_pipes_and_explains_other_encodings(run, plant):
    plant("binary", content=b"needle\0")
    plant("legacy", content=b"needle \xe9")
    plant("wide", content="needle".encode("utf-16"))
    os.mkfifo("pipe")
    os.mkfifo(".gitignore")
    legacy, wide, note = (await run("grep", pattern="needle")).splitlines()
    assert (legacy, wide) == ("legacy:1:needle \ufffd", "wide:1:needle")
    assert "not UTF-8" in note
    assert "binary file" in await run("grep", pattern="needle", path="binary")
    assert "not a regular file" in await run("grep", pattern="needle", path="pipe")


async def test_odd_file_names_are_shown_as_escapes(run, plant):
    plant(os.fsdecode(b"caf\xe9"), "two\nlines")
    for name, arguments in [
        ("list_dir", {}),
        ("glob", {"pattern": "*"}),
        ("grep", {"pattern": "needle", "files_only": True}),
    ]:
        assert await run(name, **arguments) == "caf\\xe9\ntwo\\nlines"


async def test_results_are_bounded_and_say_so(run, plant):
    plant(*(f"{number:03}" for number in range(520)), content="needle" * 100)
    assert "499\n[20 more not shown" in await run("list_dir")
    assert "199\n[320 more not shown" in await run("glob", pattern="*")
    said = await run("grep", pattern="needle")
    assert len(said) <= 30_000 and said.splitlines()[-1].startswith("[There are more matches")


@pytest.mark.parametrize(
    ("name", "pattern", "said"),
    [
        ("grep", "print(", "not a valid regex"),
        ("grep", "(" * 2000 + ")" * 2000, "not a valid regex"),
        ("grep", "", "must hold 1 to"),
        ("grep", "((a{999}){999}){999}", "repeat counts are too large"),
        ("glob", "../*", "Give the folder as `path`"),
        ("glob", "{a,b}" * 20, "256 alternatives"),
        ("glob", "[z-a]", "not a name pattern"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_bad_pattern_is_explained(run, name, pattern, said):
    assert said in await run(name, pattern=pattern)


async def test_a_catastrophic_regex_stalls_nothing_and_ends_at_the_limit(make_raven, plant):
    plant("a", content="aaaa")
    plant("b", "c", content="a" * 99 + "!")
    settings = {"plugins.files.search_seconds": 1}
    async with make_raven(ScriptedModel(), only=["files"], settings=settings) as raven:
        search = asyncio.create_task(raven.call_tool("grep", pattern=CATASTROPHE))
        for _ in range(10):
            assert await raven.call_tool("list_dir") == "a\nb\nc"
        assert not search.done()
        said = await search
    assert said.startswith("a:1:aaaa\n") and "Stopped after 1 s" in said and "too slow" in said


def a_thread_searches():
    tops = sys._current_frames()
    del tops[threading.main_thread().ident]
    frames = (frame for top in tops.values() for frame, _ in walk_stack(top))
    return any("raven_files" in frame.f_code.co_filename for frame in frames)


async def test_a_cancelled_search_stops_working(make_raven, plant):
    plant(*map(str, range(200)), content="a" * 99 + "!")
    settings = {"plugins.files.search_seconds": 240}
    async with make_raven(ScriptedModel(), only=["files"], settings=settings) as raven:
        search = asyncio.create_task(raven.call_tool("grep", pattern=CATASTROPHE))
        await until(a_thread_searches)
        search.cancel()
        await asyncio.wait([search])
    await until(lambda: not a_thread_searches())


async def test_grep_shows_a_key_whole_or_not_at_all(run, plant):
    key = "sk-" + "Q7_/+" * 20
    lines = [
        f"{'. ' * 200}{key}{' ' * n}needle{' ' * n}{key}{' .' * 200}" for n in range(1, 220, 3)
    ]
    lines.append(f"{'x' * 900}{key}{' ' * 50}needle{' ' * 150}{key}{'x' * 900}")
    for line in lines:
        plant("f", content=line)
        said = await run("grep", pattern="needle")
        assert "needle" in said and not set("Q7_/+k") & set(said.replace(key, ""))

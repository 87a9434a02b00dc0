import codecs
import os
import re
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import Rights, hookimpl, tool
from raven_kernel.testing import ScriptedModel, call, say

ROOM = 1000
NOTE = re.compile(r"\n\[(?:Lines|Part)[^\n]* use offset=(\d+)(?:, column=(\d+))?\]\Z")


@pytest.fixture
async def raven(make_raven):
    settings = {"limits.tool_output_characters": ROOM}
    async with make_raven(ScriptedModel(), only=["files"], settings=settings) as raven:
        yield raven


@pytest.fixture
def read(raven, workspace):
    async def read(content, **arguments):
        (workspace / "a").write_bytes(content)
        return await raven.call_tool("read_file", path="a", **arguments)

    return read


async def read_all(raven, path, **arguments):
    """Follows the notes, as a model would."""
    whole = ""
    while True:
        page = await raven.call_tool("read_file", path=path, **arguments)
        assert len(page) <= ROOM
        if not (note := NOTE.search(page)):
            return whole + page
        whole += page[: note.start()]
        arguments |= {"offset": int(note[1]), "column": int(note[2] or 1)}


async def test_answers_from_a_workspace_file(make_raven, workspace):
    (workspace / "plan.txt").write_text("ship on Friday")
    model = ScriptedModel(call("read_file", path="plan.txt"), say("Plan: {result}"))
    async with make_raven(model, only=["files"]) as raven:
        assert (await raven.run("What is the plan?")).text == "Plan: ship on Friday"


async def test_the_schemas_are_small_and_always_sent(raven):
    tools = raven.tools.toolset(Rights()).declared
    assert sum(len(each.schema) for each in tools) <= 2000
    assert {each.name for each in tools if not each.read_only} == {"write_file", "edit_file"}
    assert len(tools) == 6


def test_importing_the_plugin_loads_no_heavy_library():
    code = "import sys, raven_files; print({'regex', 'pathspec', 'PIL', 'pypdf'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "page"),
    [
        ({}, "a\r\nb\nc\n"),
        ({"offset": 0}, "a\r\nb\nc\n"),
        ({"limit": 2}, "a\r\nb\n\n[Lines 1-2. For more, use offset=3]"),
        ({"offset": 2, "limit": 2}, "b\nc\n"),
        ({"offset": 2, "limit": 10**30}, "b\nc\n"),
        ({"offset": 4}, "Error: Cannot read a: offset 4 is past its end; its last line is 3."),
        ({"offset": 99}, "Error: Cannot read a: offset 99 is past its end; its last line is 3."),
        ({"offset": 2, "column": 3}, "Error: Cannot read a: line 2 ends before column 3."),
        (
            {"offset": -1},
            "Error: offset, limit and column cannot be negative. The first line is 1.",
        ),
    ],
)
async def test_gives_the_lines_asked_for_and_a_note_only_if_there_are_more(read, arguments, page):
    assert await read(b"a\r\nb\nc\n", **arguments) == page


@given(
    runs=st.lists(st.tuples(st.text("a中😀\r\n\f ", min_size=1), st.integers(1, 300)), min_size=1),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    limit=st.none() | st.integers(40, 500),
)
async def test_paging_reassembles_any_text(raven, workspace, runs, encoding, limit):
    text = "".join(run * times for run, times in runs)
    (workspace / "a").write_bytes(text.encode(encoding))
    assert await read_all(raven, "a", limit=limit) == text


@given(content=st.binary(min_size=1), times=st.integers(1, 200))
async def test_paging_reaches_every_byte_of_any_file(raven, workspace, content, times):
    (workspace / "a").write_bytes(content * times)
    assert (await read_all(raven, "a", encoding="latin-1")).encode("latin-1") == content * times


@pytest.mark.parametrize("output", ["é中" * 30_000, "%PDF-\0\n" * 999], ids=["one line", "NULs"])
async def test_a_long_tool_output_can_be_paged(make_raven, output):
    @tool(read_only=True)
    def dump() -> str:
        """Say a lot."""
        return output

    class Dump:
        @hookimpl
        def register_tools(self):
            return [dump]

    settings = {"limits.tool_output_characters": ROOM}
    async with make_raven(ScriptedModel(), Dump(), only=["files"], settings=settings) as raven:
        path = re.search(r"result is in (.+)\]", await raven.call_tool("dump"))[1]
        assert await read_all(raven, path) == output


async def test_a_huge_file_is_not_loaded_whole(raven, workspace):
    with open(workspace / "a", "wb") as file:
        file.write(b"start\n" * 10_000)
        file.seek(200_000_000)
        file.write(b"\nend")
    tracemalloc.start()
    try:
        assert await raven.call_tool("read_file", path="a", offset=10_002) == "end"
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
async def test_a_byte_order_mark_names_the_encoding(read, encoding):
    assert await read("\ufeff中文\n".encode(encoding)) == "中文\n"


async def test_text_that_is_not_utf8_gets_a_notice_and_can_be_read_by_its_encoding(read):
    content = b"ok\n\xd6\xd0\xce\xc4"
    notice = await read(content)
    assert "line 2 is not valid UTF-8" in notice and "`encoding`" in notice
    assert "\ufffd" not in notice
    assert await read(content, encoding="GBK") == "ok\n中文"
    assert (await read(content, limit=1)).startswith("ok\n")


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        (b"", {}, "[The file is empty]"),
        (codecs.BOM_UTF8, {}, "[The file is empty]"),
        (b"\x7fELF\0\0", {}, "it is a binary file"),
        (codecs.BOM_UTF16_LE + b"a\0b", {}, "not valid UTF-16"),
        (b"a", {"encoding": "klingon"}, "there is no encoding 'klingon'"),
        (b"a", {"encoding": "hex"}, "there is no encoding 'hex'"),
    ],
)
async def test_what_has_no_text_to_show_is_explained(read, content, arguments, said):
    assert said in await read(content, **arguments)


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("pipe", "not a regular file"),
        ("docs", "it is a folder"),
        ("circle", "in a circle"),
        ("docs/readme.md", "Did you mean README.md in place of readme.md?"),
        ("doc/README.md", "Did you mean docs in place of doc?"),
        ("zzz", "it does not exist."),
        ("docs/README.md/x", "Not a directory"),
        ("a\0b", "no NUL"),
        ("a\ud800", "valid characters"),
        ("n" * 300, "too long"),
    ],
)
async def test_what_is_not_a_file_is_explained(raven, workspace, path, said):
    os.mkfifo("pipe")
    os.symlink("circle", "circle")
    os.mkdir("docs")
    (workspace / "docs/README.md").touch()
    assert said in await raven.call_tool("read_file", path=path)


async def test_a_page_of_a_long_line_does_not_end_within_a_key(read):
    key = "sk-" + "Q7" * 40
    said = await read(f"{key} ".encode() * ROOM)
    shown, note = said.split("\n")
    assert set(shown.split()) == {key} and f"column={len(shown) + 1}]" in note

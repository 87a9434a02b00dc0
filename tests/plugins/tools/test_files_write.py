import asyncio
import codecs
import os
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel.testing import ScriptedModel

BOM = codecs.BOM_UTF8
CHANGES = [
    ("write_file", {"content": "new"}),
    ("edit_file", {"old_text": "old", "new_text": "new"}),
]


@pytest.fixture
async def raven(make_raven):
    async with make_raven(ScriptedModel(), only=["files"]) as raven:
        yield raven


@pytest.fixture
def file(workspace):
    return workspace / "a"


@pytest.fixture
def edit(raven, file):
    async def edit(content, old, new, **options):
        file.write_bytes(content)
        return await raven.call_tool("edit_file", path="a", old_text=old, new_text=new, **options)

    return edit


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"a\r\nb\r\n", "a\nb", "a\nc", BOM + b"a\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\r\nc\n", "b", "x\ny", b"a\nx\r\ny\r\nc\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "x\na\nb\nc\ny", b"x\na\nb\r\nc\ny\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\n", "b\n", b"b\nc\r\n"),
        (b"a\rb\r", "b", "c", b"a\rc\r"),
        (b"f(x) *", "(x) *", r"\1 \g<0>", rb"f\1 \g<0>"),
    ],
)
async def test_an_edit_keeps_line_endings(edit, file, before, old, new, after):
    assert (await edit(before, old, new)).startswith("Edited a: line ")
    assert file.read_bytes() == after


words = st.text("ab 中\t", max_size=5)
endings = st.sampled_from(["\n", "\r\n"])
lines = st.lists(st.builds(str.__add__, words, endings), max_size=5).map("".join)


@given(
    before=lines,
    after=lines,
    last=words,
    old=st.lists(words, min_size=1, max_size=4),
    new=st.lists(words, min_size=1, max_size=4),
    ending=endings,
    form=st.sampled_from(
        [("", "utf-8"), ("", "gbk"), ("", "shift_jis")]
        + [("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")]
    ),
)
async def test_an_edit_keeps_every_other_byte(
    edit, file, before, after, last, old, new, ending, form
):
    mark, encoding = form

    def content(middle):
        return f"{mark}{before}{middle}{ending}{after}{last}".encode(encoding)

    old, new = "<{}>".format("\n".join(old)), "({})".format("\n".join(new))
    asked = None if encoding.startswith("utf") else encoding
    await edit(content(old.replace("\n", ending)), old, new, encoding=asked)
    assert file.read_bytes() == content(new.replace("\n", ending))


async def test_an_edit_keeps_the_rarer_spelling_of_a_character(edit, file):
    assert b"\x87\x90".decode("cp932").encode("cp932") != b"\x87\x90"
    await edit(b"\x87\x90 a", "a", "b", encoding="cp932")
    assert file.read_bytes() == b"\x87\x90 b"


async def test_replace_all_gives_each_place_its_own_ending(edit, file):
    said = await edit(b"x\nx x\r\nx", "x", "1\n2", replace_all=True)
    assert said == "Edited a: 4 places, from line 1."
    assert file.read_bytes() == b"1\n2\n1\r\n2 1\r\n2\r\n1\r\n2"


@pytest.mark.parametrize(
    ("content", "old", "new", "options", "said"),
    [
        (b"x\ny\nx\n", "x", "z", {}, "more than once (line 1, 3)"),
        (b"aaa", "aa", "b", {}, "more than once"),
        (b"if a:\n\tb\n", "if a:\n    b", "c", {}, r"differs only in its spacing: 'if a:\n\tb'"),
        (b"a\nb\n", "a\nq", "c", {}, "It has no 'q'"),
        (b"a", "q", "c", {}, "old_text is not in it"),
        (b"a", "", "c", {}, "old_text is empty"),
        (b"a", "a", "a", {}, "are the same"),
        (b"a\xd6\xd0", "a", "b", {}, "not valid UTF-8. Give the file's encoding"),
        (b"a\xe9", "a", "中", {"encoding": "cp1252"}, "cp1252 has no '中'"),
        (b"a\0", "a", "b", {}, "binary"),
    ],
)
async def test_a_bad_edit_is_explained_and_changes_nothing(
    edit, file, content, old, new, options, said
):
    assert said in await edit(content, old, new, **options)
    assert file.read_bytes() == content


async def test_edits_at_once_lose_no_update(raven, file):
    file.write_text("".join(f"<{n}>" for n in range(40)))
    os.symlink("a", "link")
    await asyncio.gather(
        *(
            raven.call_tool("edit_file", path=path, old_text=f"<{n}>", new_text=f"({n})")
            for n, path in enumerate(["a", "link"] * 20)
        )
    )
    assert file.read_text() == "".join(f"({n})" for n in range(40))


async def test_a_new_file_gets_its_folders_and_the_usual_mode(raven, workspace, file):
    said = await raven.call_tool("write_file", path="x/y/z", content="é\r\n\n")
    assert said == "Wrote x/y/z: 5 bytes."
    assert (workspace / "x/y/z").read_bytes() == "é\r\n\n".encode()
    file.touch()
    assert (workspace / "x/y/z").stat().st_mode == file.stat().st_mode


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (BOM + b"a\r\n", "x\ny\r\n", BOM + b"x\r\ny\r\n"),
        (BOM + b"a\n", "\ufeffx\n", BOM + b"x\n"),
        ("\ufeffa\r\n".encode("utf-16-be"), "中\n", "\ufeff中\r\n".encode("utf-16-be")),
        (b"a\r\nb\r\nc\n", "a\r\nb\r\nx\n", b"a\r\nb\r\nx\n"),
        (b"\0\r\n", "x\n", b"x\n"),
        (b"a", "", b""),
    ],
)
async def test_a_rewrite_keeps_the_mark_and_line_endings(raven, file, before, content, after):
    file.write_bytes(before)
    await raven.call_tool("write_file", path="a", content=content)
    assert file.read_bytes() == after


async def test_a_rewrite_says_when_it_changes_the_encoding(raven, file):
    file.write_bytes(b"\xd6\xd0")
    assert "in UTF-8, which it was not" in await raven.call_tool(
        "write_file", path="a", content="中"
    )


@pytest.mark.parametrize(("name", "arguments"), CHANGES)
async def test_a_change_goes_through_a_link_and_keeps_the_mode(raven, file, name, arguments):
    file.write_text("old")
    file.chmod(0o751)
    os.utime(file, (0, 0))
    os.symlink("a", "link")
    await raven.call_tool(name, path="link", **arguments)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o751)
    assert file.stat().st_mtime > 0
    assert os.path.islink("link") and sorted(os.listdir()) == ["a", "link"]


@pytest.mark.parametrize(("name", "arguments"), CHANGES)
@pytest.mark.parametrize(
    ("path", "said"),
    [("a", "read-only"), ("pipe", "not a regular"), (".", "a folder"), ("b/", "a file's name")],
)
async def test_only_a_writable_file_is_changed(raven, file, name, arguments, path, said):
    file.write_text("old")
    file.chmod(0o444)
    os.mkfifo("pipe")
    assert said in await raven.call_tool(name, path=path, **arguments)
    assert file.read_text() == "old" and sorted(os.listdir()) == ["a", "pipe"]


async def test_a_write_that_fails_halfway_leaves_the_old_file_and_nothing_else(raven, file):
    file.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        said = await raven.call_tool("write_file", path="a", content="x" * 2_000_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said == "Error: Cannot write a: File too large."
    assert file.read_text() == "old" and os.listdir() == ["a"]

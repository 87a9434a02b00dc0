import pytest

from raven_kernel import APPROVER, Approval
from raven_kernel.testing import ScriptedModel


@pytest.fixture
def preview(make_raven):
    class Looks:
        async def approve(self, call, reason, turn):
            self.seen = await turn.raven.hooks.collect(
                "preview_tool_call", str, call=call, turn=turn
            )
            return Approval(False)

    async def preview(name, **arguments):
        options = {"only": ["files", "permissions"], "settings": {"mode": "ask"}}
        looks = Looks()
        async with make_raven(ScriptedModel(), services={APPROVER: looks}, **options) as raven:
            await raven.call_tool(name, **arguments)
        return "".join(looks.seen).splitlines()

    return preview


async def test_an_edit_is_shown_as_a_diff_with_its_line_numbers(preview, workspace):
    (file := workspace / "a").write_bytes(before := b"".join(b"%d\r\n" % n for n in range(1, 9000)))
    lines = await preview("edit_file", path="a", old_text="\n5000\n", new_text="\nx\n")
    assert lines[:3] == [f"--- {file}", f"+++ {file}", "@@ -4997,7 +4997,7 @@"]
    assert lines[5:9] == [" 4999", "-5000", "+x", " 5001"]
    assert file.read_bytes() == before


async def test_a_large_write_is_cut_and_says_so(preview):
    lines = await preview("write_file", path="a", content=("x" * 600 + "\n") * 5000)
    assert lines[0] == "--- /dev/null"
    assert lines[3].endswith("x [101 more characters]")
    assert lines[202:] == ["[4801 more lines not shown]"]


async def test_credentials_and_edits_that_cannot_work_have_no_diff(preview, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    for name in (".netrc", "a"):
        (workspace / name).write_text("canary")
    assert not await preview("write_file", path=".netrc", content="x")
    assert not await preview("edit_file", path="a", old_text="absent", new_text="x")


async def test_the_file_tools_keep_the_default_policy_with_places_off(make_raven, home):
    async with make_raven(ScriptedModel(), without=["places"]) as raven:
        assert (await raven.call_tool("write_file", path="a", content="x")).startswith("Wrote")
        assert (await raven.call_tool("list_dir", path=str(home))).startswith("Denied")

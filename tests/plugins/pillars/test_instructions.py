import pytest

from raven_kernel.testing import ScriptedModel, say


@pytest.fixture
def system(make_raven):
    async def system():
        async with make_raven(model := ScriptedModel(say("ok"))) as raven:
            assert (await raven.run("x")).text == "ok"
        return model.requests[0].system

    return system


async def test_the_homes_instructions_come_before_the_workspaces(system, write, workspace):
    write("AGENTS.md", "Be kind.")
    (workspace / "AGENTS.md").write_text("Use tabs.")
    text = await system()
    assert text.index(str(workspace)) < text.index("Be kind.") < text.index("Use tabs.")


@pytest.mark.parametrize("name", ["AGENTS.md", "agents.md"])
async def test_a_file_saved_on_windows_reads_the_same(system, workspace, name):
    (workspace / name).write_bytes("\ufeff用中文\r\nUse tabs.\r\n".encode())
    assert (await system()).endswith(".md\n\n用中文\nUse tabs.")


@pytest.mark.parametrize(
    ("content", "expected"),
    [("é".encode("cp1252"), "Save it as UTF-8"), (b"x" * 200_001, "Shorten")],
    ids=["legacy", "huge"],
)
async def test_a_file_that_cannot_be_used_is_named(system, workspace, notices, content, expected):
    (workspace / "AGENTS.md").write_bytes(content)
    assert "Instructions from" not in await system()
    assert expected in notices()


async def test_a_link_is_followed_only_inside_the_workspace(system, workspace, tmp_path, notices):
    (workspace / "RULES.md").write_text("inside")
    (tmp_path / "private").write_text("outside")
    (link := workspace / "AGENTS.md").symlink_to("RULES.md")
    assert (await system()).endswith("inside")
    link.unlink()
    link.symlink_to(tmp_path / "private")
    assert "outside" not in (await system()).replace(str(workspace), "")
    assert "leads out of the workspace" in notices()

import os
from contextlib import asynccontextmanager

import pytest

from raven_kernel import APPROVER, Approval, Turn
from raven_kernel.testing import ScriptedModel

ASKS = "Denied: it needs approval"
READERS = [("read_file", {}), ("grep", {"pattern": "."})]
WRITERS = [("write_file", {"content": "x"}), ("edit_file", {"old_text": "canary", "new_text": "x"})]
ESCAPES = ["../out/file", "{}/out/file", "~/../out/file", "link", "door/file", "door/../out/file"]


def plant(path, text="canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def outside(tmp_path):
    os.symlink("../out/file", "link")
    os.symlink("../out", "door")
    return plant(tmp_path / "out/file")


@pytest.fixture
def tools(make_raven):
    @asynccontextmanager
    async def tools(mode="auto", **options):
        settings = {"mode": mode}
        async with make_raven(
            ScriptedModel(), only=["files"], settings=settings, **options
        ) as raven:
            yield raven.call_tool

    return tools


class Agrees:
    def __init__(self, meanwhile=lambda: None):
        self.meanwhile = meanwhile

    async def approve(self, call, reason, turn):
        self.meanwhile()
        return Approval(True)


@pytest.mark.parametrize("path", ESCAPES)
async def test_a_write_stays_in_the_workspace_even_in_full_mode(tools, outside, tmp_path, path):
    async with tools("full") as run:
        for name, arguments in WRITERS:
            said = await run(name, path=path.format(tmp_path), **arguments)
            assert said.startswith("Denied") and "outside the workspace" in said
    assert outside.read_text() == "canary"


@pytest.mark.parametrize("path", ESCAPES)
async def test_a_read_elsewhere_asks(tools, outside, tmp_path, path):
    for name, arguments in READERS:
        async with tools() as run:
            assert (await run(name, path=path.format(tmp_path), **arguments)).startswith(ASKS)
        async with tools(services={APPROVER: Agrees()}) as run:
            assert (await run(name, path=path.format(tmp_path), **arguments)).endswith("canary")


async def test_a_dangling_link_or_a_like_named_folder_is_outside_too(tools, tmp_path):
    os.symlink("../new", "dangling")
    async with tools("full") as run:
        for path in ("dangling", "../work2/new"):
            assert "outside the workspace" in await run("write_file", path=path, content="x")
    assert not (tmp_path / "new").exists() and not (tmp_path / "work2").exists()


async def test_a_circle_of_links_hides_no_way_out(tools, outside):
    os.symlink("circle", "circle")
    os.symlink("circle/../door/file", "roundabout")
    async with tools() as run:
        for name, arguments in READERS + WRITERS:
            assert (await run(name, path="circle/../door/file", **arguments)).startswith("Denied")
        assert await run("grep", pattern="canary") == "No matches."
    assert outside.read_text() == "canary"


async def test_a_folder_that_becomes_a_link_during_approval_is_not_followed(tools, outside):
    approver = Agrees(lambda: os.symlink("../out", "later"))
    async with tools("ask", services={APPROVER: approver}) as run:
        assert "leads somewhere else" in await run("write_file", path="later/file", content="x")
    assert outside.read_text() == "canary"


async def test_searches_and_lists_do_not_follow_links_out(tools, outside, workspace):
    os.symlink(plant(workspace / "own", "canary inside"), "alias")
    async with tools() as run:
        assert await run("grep", pattern="canary") == "alias:1:canary inside\nown:1:canary inside"
        assert await run("glob", pattern="*") == "alias\nown"
        assert await run("list_dir") == "alias\ndoor\nlink\nown"
        assert (await run("list_dir", path="door")).startswith(ASKS)
        assert (await run("glob", pattern="*", path="door")).startswith(ASKS)


async def test_ravens_home_and_settings_are_closed_inside_the_workspace(tools, tmp_path, home):
    files = [plant(home / "sessions/a"), plant(home / "output/other/a")]
    files.append(config := plant(tmp_path / "own.toml", "# canary"))
    os.symlink(files[0], tmp_path / "alias")
    async with tools("full", workspace=tmp_path, config=config) as run:
        for path in [*map(str, files), "alias", "HOME/plugins/new.py"]:
            for name, arguments in READERS + WRITERS:
                assert "Raven's own settings" in await run(name, path=path, **arguments)
        assert "Raven's own settings" in await run("list_dir", path="home")
        assert await run("grep", pattern="canary") == "No matches."
        assert await run("glob", pattern="*") == "No matches."


async def test_only_a_workspace_strictly_inside_the_home_is_open(tools, home):
    plant(home / "desk/a")
    async with tools("full", workspace=home / "desk") as run:
        assert await run("grep", pattern="canary") == "a:1:canary"
        assert (await run("write_file", path="b", content="x")).startswith("Wrote")
        assert (await run("read_file", path="../config.toml")).startswith("Denied")
    async with tools("full", workspace=home) as run:
        assert (await run("read_file", path="desk/a")).startswith("Denied")


async def test_the_turns_output_folder_is_for_reading_only(make_raven, tmp_path):
    async with make_raven(ScriptedModel(), only=["files"], workspace=tmp_path) as raven:
        path = str(plant(Turn(raven, raven.request("", session="call_tool")).output_folder / "a"))
        for name, arguments in READERS:
            assert (await raven.call_tool(name, path=path, **arguments)).endswith("canary")
        for name, arguments in WRITERS:
            assert (await raven.call_tool(name, path=path, **arguments)).startswith("Denied")


@pytest.mark.parametrize("path", [".ssh/id", ".aws/credentials", ".netrc", "dotfiles/gpg/key"])
async def test_credentials_ask_and_are_not_searched(tools, user, path):
    plant(user / path)
    os.symlink("dotfiles/gpg", user / ".gnupg")
    async with tools(workspace=user) as run:
        for name, arguments in READERS + WRITERS:
            assert "may hold credentials" in await run(name, path=path, **arguments)
        assert await run("grep", pattern="canary") == "No matches."
    async with tools(workspace=user, services={APPROVER: Agrees()}) as run:
        assert await run("read_file", path=path) == "canary"


@pytest.mark.parametrize(
    "path", [".bashrc", ".config/fish/a.fish", "app/.git/config", "app/.GIT/hooks/x", "hooks/x"]
)
async def test_a_write_to_what_runs_later_asks(tools, user, path):
    plant(user / path)
    (user / ".git").mkdir()
    os.symlink("../hooks", user / ".git/hooks")
    async with tools(workspace=user) as run:
        for name, arguments in WRITERS:
            assert "can make commands run later" in await run(name, path=path, **arguments)
        assert await run("read_file", path=path) == "canary"
        assert (await run("write_file", path="app/.gitignore", content="x")).startswith("Wrote")


async def test_the_process_environment_asks_even_from_the_root_folder(tools):
    async with tools(workspace="/") as run:
        assert (await run("read_file", path="/proc/self/environ")).startswith(ASKS)


async def test_a_link_in_a_credential_store_asks(tools, user):
    key = plant(user / "dotfiles/key")
    (user / ".ssh").mkdir()
    os.symlink("../dotfiles/key", user / ".ssh/id2")
    async with tools(workspace=user) as run:
        for name, arguments in READERS + WRITERS:
            assert "may hold credentials" in await run(name, path=".ssh/id2", **arguments)
        assert await run("grep", pattern="canary") == "No matches."
    assert key.read_text() == "canary"


async def test_a_path_in_tmp_says_that_commands_have_their_own(tools):
    async with tools() as run:
        for name, arguments in READERS + WRITERS:
            said = await run(name, path=f"/tmp/{os.urandom(8).hex()}", **arguments)
            assert "a /tmp of their own" in said and "workspace" in said and ASKS not in said

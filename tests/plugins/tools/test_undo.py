import asyncio
import json
import os
import random
import shutil
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from raven_kernel import Actor, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_undo import lookout, recorder
from raven_undo.tree import Tree
from support.plugins import toolbox, transcript

PLUGINS = ["files", "places", "sessions", "undo"]


def picture(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = root / folder / name
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            found[path] = (mode, os.readlink(path) if path.is_symlink() else content)
    return found


def sh(line):
    subprocess.run(["sh", "-ec", line], check=True, capture_output=True)


@tool
def shell(line: str) -> str:
    """Run a command."""
    sh(line)
    return "done"


class Agent:
    """Each turn has a Raven of its own, as each `raven run` has."""

    def __init__(self, make_raven):
        self.make_raven, self.settings, self.tools = make_raven, {}, [shell]

    def raven(self, model=None):
        settings = {f"plugins.undo.{key}": value for key, value in self.settings.items()}
        settings["mode"] = "full"
        return self.make_raven(model, toolbox(*self.tools), only=PLUGINS, settings=settings)

    async def turn(self, *steps, **fields):
        steps = [call("shell", line=step) if isinstance(step, str) else step for step in steps]
        self.model = ScriptedModel(*steps, say("Done."))
        async with self.raven(self.model) as raven:
            reply = await raven.run("Go.", **fields)
        assert reply.text == "Done."
        assert all(each.status == "ok" for each in reply.tool_calls)

    async def undo(self, **fields):
        async with self.raven() as raven:
            reply = await raven.run("/undo", **fields)
        return reply.error or reply.text


@pytest.fixture
def agent(make_raven):
    return Agent(make_raven)


@pytest.fixture
def watched(monkeypatch):
    """Treat a small workspace as a large one, in which a turn's closing scan skips folders."""
    monkeypatch.setattr(recorder, "MIN_FILES", 0)


async def settle():
    """Times are trusted only when they are older than a tick of the disk's clock."""
    await asyncio.sleep(0.1)


def writes(path, content="new"):
    return call("write_file", path=path, content=content)


async def test_every_kind_of_change_is_put_back_one_turn_at_a_time(agent, workspace):
    sh("mkdir -p d/e empty; echo 1 >a; echo 2 >b; echo 3 >d/e/c; chmod 600 b; ln -s a link")
    first = picture(workspace)
    await agent.turn("echo x >>a; rm b; mv d moved; rmdir empty; ln -sf b link", writes("n/e/w"))
    second = picture(workspace)
    await agent.turn("chmod +x a; rm -r moved; echo >moved; rm link; mkdir link; chmod 500 n")
    await agent.turn("ls")
    await agent.undo()
    assert picture(workspace) == second
    text = await agent.undo()
    assert picture(workspace) == first
    assert "- d/e/c" in text
    assert "overed" not in text
    assert "Nothing to undo" in await agent.undo()


async def test_git_is_neither_changed_nor_obeyed_and_nested_repositories_are_covered(
    agent, workspace
):
    assert shutil.which("git"), "This test needs git. Install it."
    sh(
        r"""git init -q; git init -q inner; printf 'a\r\nb\n$Id$' | tee f >inner/g; git add f
        echo '* text eol=crlf ident filter=x' >.gitattributes; git config core.autocrlf true
        git config filter.x.clean 'touch ran'; git config core.fsmonitor 'touch ran'"""
    )
    before = picture(workspace)
    await agent.turn("echo x | tee f >inner/g")
    assert "- .git/\n- inner/.git/" in await agent.undo()
    assert picture(workspace) == before


async def test_a_subfolder_follows_its_repositorys_ignores_and_says_what_was_missed(
    agent, workspace
):
    sh(r"""mkdir -p .git sub/build; printf '*.log\n!keep.log\n/sub/build/\n' >.gitignore
        cd sub; echo 1 | tee a.log keep.log build/o; head -c 2000 /dev/zero >big""")
    agent.settings["max_file_megabytes"] = 0.001
    sub = workspace / "sub"
    await agent.turn("cd sub; echo 2 | tee -a a.log keep.log build/o big", workspace=sub)
    text = await agent.undo(workspace=sub)
    assert "Put back:\n- a.log\n- keep.log\n" in text
    assert "secret):\n- big\n" in text
    assert "in them:\n- build/" in text
    assert (sub / "build/o").read_text() == "1\n2\n"


async def test_only_large_files_are_left_out_for_being_ignored(agent, workspace):
    sh(r"printf '*.log\n!keep.log\n' >.gitignore; head -c 1000001 /dev/zero | tee a.log keep.log")
    await agent.turn("echo 2 | tee a.log keep.log")
    text = await agent.undo()
    assert "Put back:\n- keep.log\n" in text
    assert "secret):\n- a.log\n" in text


@pytest.mark.parametrize("line", ["rm .env", "echo new >.env", "mv .env env.bak"])
async def test_a_small_ignored_file_is_put_back(agent, workspace, home, line):
    sh("echo .env >.gitignore; echo KEY=1 >.env; chmod 600 .env")
    before = picture(workspace)
    await agent.turn(line)
    await agent.undo()
    assert picture(workspace) == before
    assert all(path.stat().st_mode & 0o077 == 0 for path in home.glob("cache/undo/**/*"))


@pytest.mark.parametrize("earlier", [True, False])
async def test_a_turn_that_may_have_changed_an_ignored_folder_is_not_passed_over(
    agent, workspace, cli, earlier
):
    sh("echo data/ >.gitignore; mkdir data")
    agent.settings["keep_turns"] = 1
    if earlier:
        await agent.turn(writes("good.py"))
    await agent.turn("echo z >data/y")
    done = cli("undo")
    assert (done.returncode, (workspace / "good.py").exists()) == (1, earlier)
    assert "- data/\nNothing to put back" in done.stdout
    assert ("Removed:\n- good.py" if earlier else "Nothing to undo") in await agent.undo()


REPOSITORY = """git init -q; git config user.name x; git config user.email x@example.com
    echo data/ >.gitignore; mkdir data; echo 1 | tee a data/y; git add .; git commit -qm."""


async def test_turns_that_only_looked_use_up_no_undo_in_a_repository(agent, workspace, cli):
    sh(REPOSITORY)
    await agent.turn("echo 2 >a; touch .gitignore")
    await settle()
    await agent.turn("ls")
    await agent.turn("git status; git diff; cat data/y")
    await settle()
    sh("echo mine >data/later")
    done = cli("undo")
    assert (done.returncode, (workspace / "a").read_text()) == (0, "1\n")
    assert "Passed over 2 later turns" in done.stdout
    assert "Nothing to undo" in await agent.undo()


@pytest.mark.parametrize(
    ("line", "folder"),
    [("git commit -qam.", ".git/"), ("echo 2 >>data/y", "data/"), ("rm data/y", "data/")],
)
async def test_undo_stops_at_a_turn_that_changed_only_what_is_not_covered(
    agent, workspace, line, folder
):
    sh(REPOSITORY)
    await agent.turn("echo 2 >a")
    await settle()
    await agent.turn(line)
    await settle()
    await agent.turn("ls")
    assert f"in them:\n- {folder}\nNothing to put back" in await agent.undo()
    assert (workspace / "a").read_text() == "2\n"
    assert "Put back:\n- a" in await agent.undo()


@pytest.fixture
def caseless(monkeypatch):
    """Undo finds a name in any case, as on a Mac's disk."""
    parent = Tree.parent

    @contextmanager
    def any_case(self, path):
        found = b""
        for name in path.split(b"/"):
            folder = os.path.join(self.root, found)
            names = os.listdir(folder) if os.path.isdir(folder) else []
            spelt = {each.lower(): each for each in names}.get(name.lower(), name)
            found = os.path.join(found, spelt)
        with parent(self, found) as (descriptor, spelt):
            yield descriptor, spelt

    monkeypatch.setattr(Tree, "parent", any_case)


async def test_a_change_of_case_is_put_back_on_a_disk_that_ignores_case(agent, workspace, caseless):
    sh("mkdir docs; echo 1 | tee readme notes docs/a")
    await agent.turn("mv readme README; mv docs Docs; mv notes Notes")
    sh("echo mine >Notes")
    assert "- notes (another file has its name)" in await agent.undo()
    assert sorted(os.listdir(workspace)) == ["Notes", "docs", "readme"]
    texts = [(workspace / name).read_text() for name in ("Notes", "docs/a", "readme")]
    assert texts == ["mine\n", "1\n", "1\n"]


@pytest.mark.parametrize(
    ("line", "survivor"),
    [
        ("mv data data2", "data2/in/y"),
        ("cp -r data data2; rm -r data", "data2/in/y"),
        ("mv data data2; mkdir data", "data2/in/y"),
        ("mv data/in/y y", "y"),
        ("cp data/in/y y; rm data/in/y", "y"),
        ("cp -r data/in out; rm -r data/in", "out/y"),
        ("mv big big.bak", "big.bak"),
        ("mv big big.bak; touch big", "big.bak"),
        ("mv big b", "b"),
    ],
)
async def test_the_only_copy_of_what_was_not_covered_stays(agent, workspace, line, survivor):
    sh(r"""printf 'data/\nbig\n' >.gitignore; mkdir -p data/in; echo 1 | tee a b
        head -c 1000001 /dev/zero | tee big data/in/y; touch -t 202001010000 big data/in/y""")
    await settle()
    await agent.turn(f"echo 2 >a; {line}")
    assert f"- {survivor} (it may be the only copy of" in await agent.undo()
    assert (workspace / survivor).read_bytes() == bytes(1000001)
    assert (workspace / "a").read_text() == "1\n"


async def test_new_files_go_when_nothing_that_is_not_covered_can_be_in_them(agent, workspace):
    sh("echo data/ >.gitignore; mkdir data")
    await settle()
    await agent.turn("echo 1 >unpacked; touch -t 202001010000 unpacked")
    assert "Removed:\n- unpacked\n" in await agent.undo()
    await agent.turn("echo 1 | tee new data/y")
    assert "Removed:\n- new\n" in await agent.undo()


async def test_ignored_files_that_the_file_tools_wrote_are_covered(agent, workspace):
    sh(r"printf '.env\nbuild/\n' >.gitignore; mkdir build; echo 1 | tee .env build/o")
    before = picture(workspace)
    edit = call("edit_file", path=".env", old_text="1", new_text="2")
    await agent.turn("true", edit, writes("build/o"), writes("build/p"), "echo 3 >>build/o")
    await agent.undo()
    assert picture(workspace) == before


async def test_files_that_only_stopped_being_ignored_are_not_taken_for_new(agent, workspace):
    sh(r"printf '.env\nbuild/\n' >.gitignore; mkdir build; echo 1 | tee .env build/o")
    before = picture(workspace)
    await agent.turn("rm .gitignore")
    await agent.undo()
    assert picture(workspace) == before


async def test_the_users_later_work_stays_and_nothing_is_lost(agent, workspace, home):
    sh("echo 1 | tee a b c")
    await agent.turn("echo 2 | tee a b; mkdir d")
    sh("echo mine | tee a c d/mine")
    text = await agent.undo()
    assert "- a (it was changed after the turn)\n- d/ (directory not empty)" in text
    assert [(workspace / name).read_text() for name in "abc"] == ["mine\n", "1\n", "mine\n"]
    (kept,) = home.glob("cache/undo/v1/workspaces/*/kept/*")
    assert str(kept) in text
    assert (kept / "replaced/b").read_text() == "2\n"
    assert (kept / "earlier/a").read_text() == "1\n"
    assert all(path.stat().st_mode & 0o077 == 0 for path in home.glob("cache/undo/**/*"))


async def test_no_link_is_followed_out_of_the_workspace(agent, workspace, tmp_path):
    sh("mkdir d e ../outside; echo 1 | tee d/f e/f")
    await agent.turn("rm -r d/f e; ln -s ../outside e")
    sh("rmdir d; ln -s ../outside d")
    assert "d/f (its folder is gone, or is now a link)" in await agent.undo()
    assert list((tmp_path / "outside").iterdir()) == []
    assert (workspace / "e/f").read_text() == "1\n"


async def test_credentials_and_ravens_home_are_never_copied(agent, tmp_path, home, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sh("cd ..; mkdir .ssh home; echo hush-hush | tee .ssh/id .netrc home/key; echo public >a")
    await agent.turn("echo >../a", workspace=tmp_path)
    stored = b"".join(path.read_bytes() for path in home.glob("cache/undo/**/*.sqlite*"))
    assert b"public" in stored
    assert b"hush-hush" not in stored


@pytest.mark.parametrize("limit", [{"max_files": 3}, {"max_megabytes": 0.000005}], ids=str)
async def test_a_huge_workspace_is_given_up_with_one_notice(agent, workspace, notices, limit):
    sh("echo 1 | tee a b c d")
    agent.settings |= limit
    await agent.turn("echo 2 >a")
    await agent.turn("echo 2 >b", writes("c"))
    assert notices().count("Undo is off for commands here") == 1
    assert "Not all of the turn's changes were covered" in await agent.undo()
    assert [(workspace / name).read_text() for name in "bc"] == ["2\n", "1\n"]


async def test_a_broken_record_is_reported_and_the_turn_goes_on(agent, workspace, home, notices):
    await agent.turn(writes("a"))
    next(home.glob("cache/undo/**/*.sqlite")).write_text("rubbish " * 100)
    await agent.turn(writes("b"), "touch c")
    assert notices().count("Undo cannot keep its record") == 1
    os.unlink((await agent.undo()).partition("delete ")[2].removesuffix("."))
    await agent.turn(writes("d"))
    assert "Removed:\n- d" in await agent.undo()


async def test_only_the_newest_turns_and_their_copies_are_kept(agent, workspace, home):
    agent.settings["keep_turns"] = 2
    for _ in range(12):
        await agent.turn("head -c 500000 /dev/urandom >a")
    assert next(home.glob("cache/undo/**/*.sqlite")).stat().st_size < 3_000_000
    assert ["Nothing" in await agent.undo() for _ in range(3)] == [False, False, True]


async def test_a_workspace_that_is_no_longer_used_is_forgotten(agent, home, tmp_path):
    await agent.turn(writes("a"))
    (old,) = home.glob("cache/undo/v1/workspaces/*")
    os.utime(old, (0, 0))
    (tmp_path / "other").mkdir()
    await agent.turn(writes("a"), workspace=tmp_path / "other")
    assert not old.exists()


async def test_a_turn_that_only_reads_leaves_no_trace(agent, home):
    await agent.turn(call("list_dir"))
    assert "Nothing to undo" in await agent.undo()
    assert not (home / "cache/undo").exists()


async def test_the_command_previews_undoes_and_tells_the_model_once(agent, workspace, cli):
    await agent.turn(writes("a"), session="s")
    preview = cli("undo", "--dry-run", "--json", "-w", workspace, cwd="/")
    assert json.loads(preview.stdout)["removed"] == ["a"]
    assert (workspace / "a").exists()
    done = cli("undo")
    assert (done.returncode, (workspace / "a").exists()) == (0, False)
    assert cli("undo").returncode == 1
    for _ in range(2):
        await agent.turn(session="s")
        assert transcript(agent.model.requests[0]).count("Removed:\n- a") == 1


async def test_the_command_in_a_subfolder_names_the_workspace(agent, workspace, cli):
    await agent.turn(writes("sub/a"))
    done = cli("undo", cwd=workspace / "sub")
    assert (done.returncode, (workspace / "sub/a").exists()) == (1, True)
    assert f"ran in {workspace}, name that folder with -w" in done.stderr


async def test_a_guest_cannot_undo(agent, workspace):
    await agent.turn(writes("a"))
    assert "Only the owner" in await agent.undo(actor=Actor(role="guest"))
    assert (workspace / "a").exists()


async def test_a_tool_called_outside_a_turn_can_be_undone(agent, workspace):
    async with agent.raven() as raven:
        await raven.call_tool("shell", line="touch a")
    assert "Removed:\n- a" in await agent.undo()


async def test_two_ravens_keep_their_turns_apart_and_a_stopped_one_is_undone(agent, workspace):
    waiting = asyncio.Event()

    async def hang(request):
        waiting.set()
        await asyncio.Event().wait()

    async with agent.raven(ScriptedModel(call("shell", line="touch slow"), hang)) as raven:
        running = raven.submit(raven.request("Go.", session="s"))
        await waiting.wait()
        await agent.turn("touch quick", writes("written"))
        assert "still at work" in await agent.undo()
        await raven.stop("s")
        assert (await running).status == "cancelled"
    assert "Another turn" in await agent.undo()
    assert sorted(os.listdir(workspace)) == ["quick", "written"]
    await agent.undo()
    assert os.listdir(workspace) == []


KILLED = f"""
import asyncio, os, time
from raven_kernel import Raven, hookimpl, tool
from raven_kernel.testing import ScriptedModel, call
from types import SimpleNamespace

@tool
def work() -> str:
    "Change files, and die."
    os.system("echo 2 | tee a b; rm c; touch d")
    time.sleep(0.4)
    os.kill(os.getpid(), 9)

async def main():
    mine = SimpleNamespace(name="mine", register_tools=hookimpl(lambda: [work]))
    async with Raven(model=ScriptedModel(call("work")), plugins=[mine], only={PLUGINS}) as raven:
        await raven.run("Go.")

asyncio.run(main())
"""


async def test_a_killed_turn_is_undone_but_not_what_the_user_did_since(agent, workspace):
    sh("echo 1 | tee a b c")
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    time.sleep(0.2)
    sh("echo mine | tee b e")
    assert "Left alone:\n- b" in await agent.undo()
    found = {path.name: path.read_text() for path in workspace.iterdir()}
    assert found == {"a": "1\n", "b": "mine\n", "c": "1\n", "e": "mine\n"}


NAMES = ["a", "b", "a.b", "-c d", "é\n*"]


def change_something(chance, root):
    def pick():
        folders = [root, *(path for path, (mode, _) in picture(root).items() if stat.S_ISDIR(mode))]
        return chance.choice(sorted(folders)) / chance.choice(NAMES)

    def clear(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)

    path, other = pick(), pick()
    action = chance.choice(["write", "write", "folder", "folder", "link", "move", "mode", "delete"])
    real = path.exists() and not path.is_symlink()
    if action == "mode" and real:
        path.chmod(chance.choice([0o700, 0o755, 0o770]))
    elif action == "move" and real:
        if not (other.is_relative_to(path) or path.is_relative_to(other)):
            clear(other)
            path.rename(other)
    elif action == "write":
        if not (real and path.is_file()):
            clear(path)
        path.write_bytes(chance.randbytes(chance.choice([0, 4, 4])))
    else:
        clear(path)
        if action == "folder":
            path.mkdir()
        elif action == "link":
            path.symlink_to(chance.choice(["..", "missing", "."]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", 15))))
async def test_random_turns_are_undone_exactly(agent, workspace, request, seed):
    if seed % 2:
        request.getfixturevalue("watched")
    chance = random.Random(seed)

    @tool
    def scramble(times: int) -> str:
        """Change things."""
        for _ in range(times):
            change_something(chance, workspace)
        return os.urandom(4).hex()

    async def write_somewhere(request):
        found = sorted(picture(workspace).items())
        files = [str(path) for path, (mode, _) in found if stat.S_ISREG(mode)]
        return writes(chance.choice([*files, f"new{chance.random()}/a/b"]), str(chance.random()))

    agent.tools.append(scramble)
    for _ in range(40):
        change_something(chance, workspace)
    pictures = []
    for _ in range(4):
        before = picture(workspace)
        await asyncio.sleep(chance.choice([0, 0.06]))  # old enough for its stamps to be trusted
        steps = [call("scramble", times=chance.randint(1, 8)) for _ in range(3)]
        await agent.turn(*(chance.choice([step, step, write_somewhere]) for step in steps))
        if picture(workspace) != before:
            pictures.append(before)
        if pictures and chance.random() < 0.3:
            await agent.undo()
            assert picture(workspace) == pictures.pop()
    while pictures:
        await agent.undo()
        assert picture(workspace) == pictures.pop()


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac's disk takes only UTF-8 names")
async def test_a_name_that_is_not_text_is_put_back_and_shown_on_one_line(agent, workspace):
    (workspace / os.fsdecode(b"a\xff\n\x1b")).write_text("1")
    os.mkfifo(workspace / "pipe")
    before = picture(workspace)
    await agent.turn("rm a*")
    assert r"- a\udcff\n\x1b" in await agent.undo()
    assert picture(workspace) == before


MAPPED = "import mmap; f = open('b/deep/y', 'r+b'); mmap.mmap(f.fileno(), 0)[:1] = b'!'"


@pytest.mark.parametrize(
    "line",
    [
        "printf '!' 1<> b/deep/y",
        "chmod 700 b/deep/y",
        f'{sys.executable} -c "{MAPPED}"',
        "ln b/deep/y a/new; echo more >> a/new",
        "echo more >> a/twin; rm a/twin",
        "echo more >> ../twin",
        "mv a was; mv b a; echo more >> a/deep/y",
        "for n in $(seq 9000); do : > a/x; : > a/deep/y; done; echo last >> b/deep/y",
    ],
    ids=["in place", "mode", "mapped", "new link", "link", "outer link", "swapped", "flood"],
)
async def test_a_change_deep_in_folders_that_had_settled_is_put_back(
    agent, workspace, watched, line
):
    sh("mkdir -p a/deep b/deep; echo 1 > a/x; echo 2 > a/deep/y; echo 3 > b/deep/y")
    sh("mkdir c; echo 4 > c/z; ln c/z a/twin; ln c/z ../twin")
    await settle()
    before = picture(workspace)
    await agent.turn(line)
    assert picture(workspace) != before
    await agent.undo()
    assert picture(workspace) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports on folders")
def test_only_folders_on_a_local_disk_are_taken_for_quiet(workspace):
    watcher = lookout.Lookout()
    for folder in (workspace, "/proc/self"):  # as on NFS, files there change without an event
        descriptor = os.open(folder, os.O_RDONLY)
        watcher.watch(descriptor, os.fstat(descriptor))
        os.close(descriptor)
    assert watcher.quiet() == {(workspace.stat().st_dev, workspace.stat().st_ino)}
    watcher.close()

"""What every executor must do. Subclass a contract and supply an async fixture, `executor`."""

import asyncio
import fcntl
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from raven_kernel import Access, Command

PATIENCE_SECONDS = 20
AWKWARD_VALUES = [
    "",
    " two  words ",
    'it\'s "quoted" \\n \\',
    "one\ntwo\n\n",
    "$HOME $(touch run) `touch run`; *",
    "-n a=b é 鸦",
]


def hold(name, *, own_session=False):
    """A command that locks a file while it lives: a pid means nothing in another namespace."""
    leave = "fork and exit; POSIX::setsid();" if own_session else ""
    return (
        f"perl -MPOSIX -e '{leave} $SIG{{$_}} = q(IGNORE) for qw(TERM HUP INT PIPE);"
        f" open F, q(>), q({name}); flock F, 2; open G, q(>), q({name}.held); sleep 100'"
    )


def is_held(path):
    if not path.with_name(f"{path.name}.held").exists():
        return False
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def after(name):
    """A command that waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def started(executor, line, folder, *, environment=(), places=(), network=False):
    """`places` are added to the usual: everything readable, and the folder writable."""
    levels = {"/": "read", folder: "write", **dict(places)}
    process = await executor.start(
        Command(
            line=line,
            folder=folder,
            environment={"PATH": "/usr/local/bin:/usr/bin:/bin", **dict(environment)},
            access=Access({os.fspath(p): level for p, level in levels.items()}, network),
        )
    )
    try:
        yield process
    finally:
        await process.stop()


async def finish(executor, line, folder, **options):
    """The exit code and the output."""
    async with started(executor, line, folder, **options) as process:
        code = await asyncio.wait_for(process.wait(), PATIENCE_SECONDS)
    return code, process.take_output()


RAVEN_WITH_A_COMMAND = """
import asyncio, pathlib, sys
from raven_kernel import EXECUTOR, Raven
from raven_kernel.testing import ScriptedModel
from support.executor_contract import finish

async def main():
    async with Raven(model=ScriptedModel()) as raven:
        await finish(raven.service(EXECUTOR), sys.argv[1], pathlib.Path.cwd())

asyncio.run(main())
"""


async def outlives_a_killed_raven(workspace):
    """Whether a command on the executor that the settings choose survives kill -9."""
    locks = [workspace / name for name in "ab"]
    line = f"{hold('a', own_session=True)}; {hold('b')}"
    with subprocess.Popen(
        [sys.executable, "-c", RAVEN_WITH_A_COMMAND, line],
        cwd=workspace,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
    ) as raven:
        try:
            await until(lambda: all(map(is_held, locks)))
        finally:
            raven.kill()
    with suppress(TimeoutError):
        await until(lambda: not any(map(is_held, locks)))
    return any(map(is_held, locks))


class ExecutorContract:
    @pytest.fixture
    def run(self, executor, workspace):
        return lambda line, **options: finish(executor, line, workspace, **options)

    @pytest.fixture
    def start(self, executor, workspace):
        return lambda line, **options: started(executor, line, workspace, **options)

    @pytest.mark.parametrize("code", [0, 1, 125, 255])
    async def test_gives_the_output_and_the_exit_code(self, run, code):
        assert await run(f"echo one; printf two; exit {code}") == (code, "one\ntwo")

    async def test_a_signal_is_an_exit_code_above_128(self, run):
        assert await run("kill -9 $$") == (137, "")

    async def test_stderr_joins_stdout_in_order(self, run):
        assert await run("echo a; echo b >&2; echo c") == (0, "a\nb\nc\n")

    async def test_an_unknown_program_is_named(self, run):
        code, output = await run("no-such-program")
        assert code == 127
        assert "no-such-program" in output

    async def test_the_line_arrives_as_written(self, run):
        text = 'it\'s "$HOME" \\ `id` ! 鸦\n\n  end\n'
        assert await run(f"cat <<'EOF'\n{text}EOF") == (0, text)

    async def test_a_line_of_100_000_bytes_runs(self, run):
        quotes = "'" * 99_980
        assert await run(f'printf %s "{quotes}"') == (0, quotes)

    async def test_runs_in_the_folder(self, run, workspace):
        (workspace / "in.txt").write_text("hello")
        assert await run("cat in.txt > out.txt; pwd -P") == (0, f"{workspace.resolve()}\n")
        assert (workspace / "out.txt").read_text() == "hello"

    async def test_values_of_the_environment_stay_text(self, run, workspace):
        values = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD_VALUES)}
        line = "; ".join(f"printenv {name}" for name in values)
        expected = "".join(f"{value}\n" for value in AWKWARD_VALUES)
        assert await run(line, environment=values) == (0, expected)
        assert not (workspace / "run").exists()

    async def test_ravens_own_environment_stays_out(self, run, monkeypatch):
        for name in ("SOME_TOKEN", "LC_TOKEN"):
            monkeypatch.setenv(name, "not-for-commands")
        code, output = await run("env", environment={"GIVEN": "yes"})
        assert code == 0
        assert "GIVEN=yes" in output
        assert "not-for-commands" not in output
        assert "RAVEN_HOME" not in output

    async def test_there_is_no_input(self, run):
        assert await run("cat; read -r line || echo nothing") == (0, "nothing\n")

    async def test_bytes_that_are_not_utf8_are_escapes(self, run):
        assert await run(r"printf 'a\377b\303\251'") == (0, "a\\xffbé")

    async def test_a_closed_pipe_ends_its_writer_quietly(self, run):
        assert await run("yes | head -n 1") == (0, "y\n")

    async def test_large_output_keeps_its_start_and_end(self, run):
        code, output = await run("echo first; yes 0123456789 | head -c 12000000; echo last")
        assert code == 0
        assert output.startswith("first\n")
        assert "last\n" in output[-200:]
        assert "dropped" in output
        assert len(output) < 6_000_000

    async def test_output_can_be_taken_while_it_runs(self, start, workspace):
        async with start(f"echo one; {after('go')}; echo two") as process:
            taken = []
            await until(lambda: taken.append(process.take_output()) or "".join(taken) == "one\n")
            assert process.take_output() == ""
            (workspace / "go").touch()
            assert await process.wait() == 0
            assert process.take_output() == "two\n"

    async def test_stop_ends_the_whole_tree_and_can_be_called_twice(self, start, workspace):
        locks = [workspace / name for name in "abc"]
        line = f"{hold('a')} & {hold('b', own_session=True)}; {hold('c')}"
        async with start(line) as process:
            await until(lambda: all(map(is_held, locks)))
            await process.stop()
            await process.stop()
            await until(lambda: not any(map(is_held, locks)))
            assert await process.wait() != 0

    async def test_background_children_end_with_the_command(self, run, workspace):
        line = f"{hold('a')} & {hold('b', own_session=True)}; {after('a.held')}; {after('b.held')}"
        assert await run(line) == (0, "")
        await until(lambda: not (is_held(workspace / "a") or is_held(workspace / "b")))

    async def test_cancelling_a_wait_does_not_stop_it(self, start, workspace):
        async with start(f"{after('go')}; echo done; exit 4") as process:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.1)
            (workspace / "go").touch()
            assert await process.wait() == 4
            assert process.take_output() == "done\n"

    async def test_several_run_at_once(self, run):
        lines = [f"touch {n}; {after((n + 1) % 4)}; echo {n}; exit {n}" for n in range(4)]
        assert await asyncio.gather(*map(run, lines)) == [(n, f"{n}\n") for n in range(4)]

    async def test_stopping_one_leaves_another_running(self, start, workspace):
        async with start(hold("a")) as first, start(hold("b")):
            await until(lambda: is_held(workspace / "a") and is_held(workspace / "b"))
            await first.stop()
            await until(lambda: not is_held(workspace / "a"))
            assert is_held(workspace / "b")


class SandboxContract(ExecutorContract):
    """For executors that are `sandboxed`."""

    @pytest.fixture
    def outside(self, tmp_path):
        (folder := tmp_path / "outside").mkdir()
        (folder / "file").write_text("original")
        return folder

    @pytest.fixture
    def inside(self, workspace):
        (folder := workspace / "inside").mkdir()
        (folder / "file").write_text("original")
        return folder

    @pytest.fixture(params=["inside", "outside"])
    def place(self, request):
        return request.getfixturevalue(request.param)

    async def test_says_that_it_is_a_sandbox(self, executor):
        assert executor.sandboxed

    async def test_nothing_else_is_writable(self, run, outside):
        await run(f"echo changed > {outside}/file; touch {outside}/new")
        assert {p.name: p.read_text() for p in outside.iterdir()} == {"file": "original"}

    async def test_a_granted_place_is_writable(self, run, outside):
        assert await run(f"printf new > {outside}/file", places={outside: "write"}) == (0, "")
        assert (outside / "file").read_text() == "new"

    @pytest.mark.parametrize("name", ["", "file"], ids=["folder", "file"])
    async def test_a_read_only_place_is_read_and_not_changed(self, run, place, name):
        line = f"cat {place}/file; echo changed > {place}/file; rm -f {place}/file"
        code, output = await run(line, places={place / name: "read"})
        assert code != 0
        assert "original" in output
        assert (place / "file").read_text() == "original"

    @pytest.mark.parametrize("name", ["", "file"], ids=["folder", "file"])
    async def test_a_hidden_place_is_neither_read_nor_changed(self, run, place, name):
        line = f"cat {place}/file; echo changed > {place}/file; echo ran"
        _, output = await run(line, places={place / name: "none"})
        assert output.endswith("ran\n")
        assert "original" not in output
        assert (place / "file").read_text() == "original"

    async def test_the_deepest_place_wins(self, run, place):
        (deep := place / "deep" / "deeper").mkdir(parents=True)
        (deep.parent / "file").write_text("shown")
        line = f"cat {place}/file {deep}/../file; touch {deep}/new {deep}/../new"
        _, output = await run(line, places={deep: "write", place: "none", deep.parent: "read"})
        assert "shown" in output
        assert "original" not in output
        assert (deep / "new").exists()
        assert not (deep.parent / "new").exists()

    @pytest.mark.parametrize("level", ["none", "read"])
    async def test_a_symlink_has_the_level_of_its_target(self, run, workspace, place, level):
        (workspace / "link").symlink_to(place)
        _, output = await run("cat link/file; echo changed > link/file", places={place: level})
        assert ("original" in output) == (level == "read")
        assert (place / "file").read_text() == "original"

    async def test_a_place_that_does_not_exist_is_no_obstacle(self, run, outside):
        places = {outside / "absent": "none", outside / "missing": "read"}
        assert await run("echo ran", places=places) == (0, "ran\n")

    @pytest.mark.parametrize("granted", [False, True])
    async def test_there_is_no_network_unless_granted(self, run, granted):
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = f"IO::Socket::INET->new(q(127.0.0.1:{server.getsockname()[1]}))"
            line = f"perl -MIO::Socket::INET -e 'print {connect} ? q(yes) : q(no)'"
            assert await run(line, network=granted) == (0, "yes" if granted else "no")

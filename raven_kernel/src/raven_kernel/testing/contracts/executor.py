"""What every executor must do. Its commands need a POSIX shell, Perl and the workspace's files."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import pytest

from raven_kernel.execution import Executor, Process
from raven_kernel.services import EXECUTOR
from raven_kernel.testing.contracts.base import Contract, until
from raven_kernel.testing.contracts.commands import after, finish, hold, is_held, started
from raven_kernel.testing.harness import Harness

Run = Callable[..., Awaitable[tuple[int, str]]]
Start = Callable[..., AbstractAsyncContextManager[Process]]

AWKWARD_VALUES = [
    "",
    " two  words ",
    'it\'s "quoted" \\n \\',
    "one\ntwo\n\n",
    "$HOME $(touch run) `touch run`; *",
    "-n a=b é 鸦",
]


class ExecutorContract(Contract):
    @pytest.fixture
    def executor(self, raven: Harness) -> Executor:
        raven.settings["services.executor"] = self.plugin_name
        return raven.app.service(EXECUTOR)

    @pytest.fixture
    def run(self, raven: Harness, executor: Executor) -> Run:
        """Gives a line's exit code and output."""
        return partial(finish, executor, folder=raven.workspace)

    @pytest.fixture
    def start(self, raven: Harness, executor: Executor) -> Start:
        return partial(started, executor, folder=raven.workspace)

    @pytest.fixture
    def folder(self, raven: Harness) -> Path:
        """Where the commands run."""
        return raven.workspace

    @pytest.mark.parametrize("code", [0, 1, 125, 255])
    async def test_gives_the_output_and_the_exit_code(self, run: Run, code: int) -> None:
        assert await run(f"echo one; printf two; exit {code}") == (code, "one\ntwo")

    async def test_a_signal_is_an_exit_code_above_128(self, run: Run) -> None:
        assert await run("kill -9 $$") == (137, "")

    async def test_stderr_joins_stdout_in_order(self, run: Run) -> None:
        assert await run("echo a; echo b >&2; echo c") == (0, "a\nb\nc\n")

    async def test_an_unknown_program_is_named(self, run: Run) -> None:
        code, output = await run("no-such-program")
        assert code == 127
        assert "no-such-program" in output

    async def test_the_line_arrives_as_written(self, run: Run) -> None:
        text = 'it\'s "$HOME" \\ `id` ! 鸦\n\n  end\n'
        assert await run(f"cat <<'EOF'\n{text}EOF") == (0, text)

    async def test_a_line_of_100_000_bytes_runs(self, run: Run) -> None:
        quotes = "'" * 99_980
        assert await run(f'printf %s "{quotes}"') == (0, quotes)

    async def test_runs_in_the_folder(self, run: Run, folder: Path) -> None:
        (folder / "in.txt").write_text("hello")
        assert await run("cat in.txt > out.txt; pwd -P") == (0, f"{folder.resolve()}\n")
        assert (folder / "out.txt").read_text() == "hello"

    async def test_values_of_the_environment_stay_text(self, run: Run, folder: Path) -> None:
        values = {f"VALUE_{number}": value for number, value in enumerate(AWKWARD_VALUES)}
        line = "; ".join(f"printenv {name}" for name in values)
        expected = "".join(f"{value}\n" for value in AWKWARD_VALUES)
        assert await run(line, environment=values) == (0, expected)
        assert not (folder / "run").exists()

    async def test_ravens_own_environment_stays_out(
        self, run: Run, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        for name in ("SOME_TOKEN", "LC_TOKEN"):
            monkeypatch.setenv(name, "not-for-commands")
        code, output = await run("env", environment={"GIVEN": "yes"})
        assert code == 0
        assert "GIVEN=yes" in output
        assert "not-for-commands" not in output
        assert "RAVEN_HOME" not in output

    async def test_there_is_no_input(self, run: Run) -> None:
        assert await run("cat; read -r line || echo nothing") == (0, "nothing\n")

    async def test_bytes_that_are_not_utf8_are_escapes(self, run: Run) -> None:
        assert await run(r"printf 'a\377b\303\251'") == (0, "a\\xffbé")

    async def test_a_closed_pipe_ends_its_writer_quietly(self, run: Run) -> None:
        assert await run("yes | head -n 1") == (0, "y\n")

    async def test_large_output_keeps_its_start_and_end(self, run: Run) -> None:
        code, output = await run("echo first; yes 0123456789 | head -c 12000000; echo last")
        assert code == 0
        assert output.startswith("first\n")
        assert "last\n" in output[-200:]
        assert "dropped" in output
        assert len(output) < 6_000_000

    async def test_output_can_be_taken_while_it_runs(self, start: Start, folder: Path) -> None:
        async with start(f"echo one; {after('go')}; echo two") as process:
            taken = io.StringIO()
            await until(lambda: taken.write(process.take_output()) and "\n" in taken.getvalue())
            assert taken.getvalue() == "one\n"
            assert process.take_output() == ""
            (folder / "go").touch()
            assert await process.wait() == 0
            assert process.take_output() == "two\n"

    async def test_stop_ends_the_whole_tree_and_can_be_called_twice(
        self, start: Start, folder: Path
    ) -> None:
        locks = [folder / name for name in "abc"]
        line = f"{hold('a')} & {hold('b', own_session=True)}; {hold('c')}"
        async with start(line) as process:
            await until(lambda: all(map(is_held, locks)))
            await process.stop()
            await process.stop()
            await until(lambda: not any(map(is_held, locks)))
            assert await process.wait() != 0

    async def test_background_children_end_with_the_command(self, run: Run, folder: Path) -> None:
        line = f"{hold('a')} & {hold('b', own_session=True)}; {after('a.held')}; {after('b.held')}"
        assert await run(line) == (0, "")
        await until(lambda: not (is_held(folder / "a") or is_held(folder / "b")))

    async def test_cancelling_a_wait_does_not_stop_it(self, start: Start, folder: Path) -> None:
        async with start(f"{after('go')}; echo done; exit 4") as process:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.1)
            (folder / "go").touch()
            assert await process.wait() == 4
            assert process.take_output() == "done\n"

    async def test_several_run_at_once(self, run: Run) -> None:
        lines = [f"touch {n}; {after((n + 1) % 4)}; echo {n}; exit {n}" for n in range(4)]
        assert await asyncio.gather(*map(run, lines)) == [(n, f"{n}\n") for n in range(4)]

    async def test_stopping_one_leaves_another_running(self, start: Start, folder: Path) -> None:
        async with start(hold("a")) as first, start(hold("b")):
            await until(lambda: is_held(folder / "a") and is_held(folder / "b"))
            await first.stop()
            await until(lambda: not is_held(folder / "a"))
            assert is_held(folder / "b")

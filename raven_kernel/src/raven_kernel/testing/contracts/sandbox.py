"""What an executor that is `sandboxed` must do besides."""

import socket
from pathlib import Path

import pytest

from raven_kernel.execution import Executor, Level
from raven_kernel.testing.contracts.executor import ExecutorContract, Run


class SandboxContract(ExecutorContract):
    @pytest.fixture
    def outside(self, tmp_path: Path) -> Path:
        return _with_a_file(tmp_path / "outside")

    @pytest.fixture(params=["inside", "outside"])
    def place(self, request: pytest.FixtureRequest, folder: Path, outside: Path) -> Path:
        return outside if request.param == "outside" else _with_a_file(folder / "inside")

    async def test_says_that_it_is_a_sandbox(self, executor: Executor) -> None:
        assert executor.sandboxed

    async def test_nothing_else_is_writable(self, run: Run, outside: Path) -> None:
        await run(f"echo changed > {outside}/file; touch {outside}/new")
        assert {p.name: p.read_text() for p in outside.iterdir()} == {"file": "original"}

    async def test_a_granted_place_is_writable(self, run: Run, outside: Path) -> None:
        assert await run(f"printf new > {outside}/file", places={outside: "write"}) == (0, "")
        assert (outside / "file").read_text() == "new"

    @pytest.mark.parametrize("name", ["", "file"], ids=["folder", "file"])
    async def test_a_read_only_place_is_read_and_not_changed(
        self, run: Run, place: Path, name: str
    ) -> None:
        line = f"cat {place}/file; echo changed > {place}/file; rm -f {place}/file"
        code, output = await run(line, places={place / name: "read"})
        assert code != 0
        assert "original" in output
        assert (place / "file").read_text() == "original"

    @pytest.mark.parametrize("name", ["", "file"], ids=["folder", "file"])
    async def test_a_hidden_place_is_neither_read_nor_changed(
        self, run: Run, place: Path, name: str
    ) -> None:
        line = f"cat {place}/file; echo changed > {place}/file; echo ran"
        _, output = await run(line, places={place / name: "none"})
        assert output.endswith("ran\n")
        assert "original" not in output
        assert (place / "file").read_text() == "original"

    async def test_the_deepest_place_wins(self, run: Run, place: Path) -> None:
        (deep := place / "deep" / "deeper").mkdir(parents=True)
        (deep.parent / "file").write_text("shown")
        line = f"cat {place}/file {deep}/../file; touch {deep}/new {deep}/../new"
        _, output = await run(line, places={deep: "write", place: "none", deep.parent: "read"})
        assert "shown" in output
        assert "original" not in output
        assert (deep / "new").exists()
        assert not (deep.parent / "new").exists()

    @pytest.mark.parametrize("level", ["none", "read"])
    async def test_a_symlink_has_the_level_of_its_target(
        self, run: Run, folder: Path, place: Path, level: Level
    ) -> None:
        (folder / "link").symlink_to(place)
        _, output = await run("cat link/file; echo changed > link/file", places={place: level})
        assert ("original" in output) == (level == "read")
        assert (place / "file").read_text() == "original"

    async def test_a_place_that_does_not_exist_is_no_obstacle(
        self, run: Run, outside: Path
    ) -> None:
        places = {outside / "absent": "none", outside / "missing": "read"}
        assert await run("echo ran", places=places) == (0, "ran\n")

    @pytest.mark.parametrize("granted", [False, True])
    async def test_there_is_no_network_unless_granted(self, run: Run, granted: bool) -> None:
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = f"IO::Socket::INET->new(q(127.0.0.1:{server.getsockname()[1]}))"
            line = f"perl -MIO::Socket::INET -e 'print {connect} ? q(yes) : q(no)'"
            assert await run(line, network=granted) == (0, "yes" if granted else "no")


def _with_a_file(folder: Path) -> Path:
    folder.mkdir()
    (folder / "file").write_text("original")
    return folder

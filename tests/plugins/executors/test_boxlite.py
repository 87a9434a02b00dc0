"""The boxlite executor, with the SDK's real options and a stand-in runtime. No box runs here."""

import asyncio
import codecs
import inspect
import os
from types import SimpleNamespace

import boxlite
import pytest

from raven_kernel import EXECUTOR, ToolError
from raven_kernel.testing import ScriptedModel
from raven_kernel.testing.contracts import ExecutorContract
from raven_kernel.testing.contracts.commands import finish

REAL = SimpleNamespace(**vars(boxlite.boxlite))


class Input:
    def __init__(self, stream):
        self._stream = stream

    async def send_input(self, data):
        self._stream.write(data)


class Execution:
    def __init__(self, process):
        self._process = process

    def stdin(self):
        return Input(self._process.stdin)

    async def stdout(self):
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := await self._process.stdout.read(65536):
            yield decoder.decode(data)


class Box:
    """Runs its program on this machine."""

    def __init__(self, options):
        self.options, self.stopped, self._process = options, False, None

    async def exec(
        self, command, args=None, env=None, tty=False, user=None, timeout_secs=None, cwd=None
    ):
        if self.options.image == "absent":
            raise RuntimeError("no such image")
        self._process = await asyncio.create_subprocess_exec(
            command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        return Execution(self._process)

    async def stop(self):
        self.stopped = True
        if self._process:
            self._process.stdin.close()
            await self._process.wait()


class Runtime:
    def __init__(self):
        self.boxes, self.volumes = [], []

    async def create(self, options, name=None):
        self.boxes.append(Box(options))
        return self.boxes[-1]

    async def shutdown(self, timeout=None):
        assert all(box.stopped for box in self.boxes)


@pytest.fixture
def runtime(monkeypatch):
    runtime = Runtime()

    def options(**given):  # The real class does not show its volumes.
        runtime.volumes.append(given["volumes"])
        return REAL.BoxOptions(**given)

    monkeypatch.setattr(boxlite, "Boxlite", lambda options: runtime)
    monkeypatch.setattr(boxlite, "BoxOptions", options)
    return runtime


@pytest.mark.parametrize(
    ("stand_in", "real"),
    [(Runtime, "Boxlite"), (Box, "Box"), (Execution, "Execution"), (Input, "ExecStdin")],
)
def test_the_stand_ins_have_the_real_signatures(stand_in, real):
    def parameters(method):
        return [(each.name, each.default) for each in inspect.signature(method).parameters.values()]

    for name, method in vars(stand_in).items():
        if not name.startswith("_"):
            assert parameters(method) == parameters(getattr(getattr(REAL, real), name))


@pytest.mark.usefixtures("runtime")
class TestBoxlite(ExecutorContract):
    plugin = "boxlite"

    async def test_bytes_that_are_not_utf8_are_escapes(self, run):
        """The SDK gives text, in which such bytes are already replaced."""
        assert await run(r"printf 'a\377b\303\251'") == (0, "a\ufffdbé")

    async def test_does_not_claim_to_be_a_sandbox(self, executor):
        assert not executor.sandboxed

    @pytest.mark.parametrize(("network", "mode"), [(False, "disabled"), (True, "enabled")])
    async def test_a_box_has_the_granted_network_and_ends(self, run, runtime, network, mode):
        await run("true", network=network)
        [box] = runtime.boxes
        assert (box.options.network.mode, box.options.detach, box.stopped) == (mode, False, True)

    async def test_only_the_outermost_writable_folders_are_shared(
        self, run, runtime, workspace, tmp_path
    ):
        (workspace / "inner").mkdir()
        await run("true", places={workspace / "inner": "write", tmp_path: "read"})
        assert runtime.volumes == [[(str(workspace), str(workspace), False)]]

    async def test_refuses_to_share_a_hidden_place(self, run, runtime, workspace):
        (workspace / ".ssh").mkdir()
        with pytest.raises(ToolError, match=r"cannot hide .*\.ssh"):
            await run("true", places={workspace / ".ssh": "none"})
        assert not runtime.boxes

    async def test_a_machine_without_a_hypervisor_runs_nothing(self, run, monkeypatch, workspace):
        def refuse(options):
            raise RuntimeError("/dev/kvm does not exist")

        monkeypatch.setattr(boxlite, "Boxlite", refuse)
        with pytest.raises(ToolError, match=r"boxlite could not run the command: /dev/kvm"):
            await run("touch ran")
        assert not (workspace / "ran").exists()


async def test_a_box_that_cannot_boot_is_explained_and_stopped(
    runtime, make_raven, write, workspace
):
    write("config.toml", '[plugins.boxlite]\nimage = "absent"')
    async with make_raven(ScriptedModel()) as raven:
        with pytest.raises(ToolError, match="no such image"):
            await finish(raven.service(EXECUTOR), "true", workspace)
    assert runtime.boxes[0].stopped

import pytest

from raven_kernel import EXECUTOR
from raven_kernel.testing import ScriptedModel
from support.executor_contract import ExecutorContract


class TestDirect(ExecutorContract):
    @pytest.fixture
    async def executor(self, make_raven, write):
        write("config.toml", '[services]\nexecutor = "direct"')
        async with make_raven(ScriptedModel(), "direct") as raven:
            yield raven.service(EXECUTOR)

    async def test_does_not_claim_to_be_a_sandbox(self, executor):
        assert not executor.sandboxed

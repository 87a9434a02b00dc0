import os

from raven_kernel.testing.contracts import ExecutorContract


class TestExecutor(ExecutorContract):  # SandboxContract, once it is `sandboxed`
    plugin = "my-plugin"
    settings = {"niceness": 5}

    async def test_a_command_has_a_lower_priority(self, run):
        assert await run("perl -e 'print getpriority 0, 0'") == (0, str(min(os.nice(0) + 5, 19)))

from raven_kernel.testing.contracts import ExecutorContract


class TestDirect(ExecutorContract):
    plugin = "direct"

    def test_does_not_claim_to_be_a_sandbox(self, executor):
        assert not executor.sandboxed

from raven_kernel.testing.contracts import StoreContract


class TestSessions(StoreContract):
    plugin = "sessions"

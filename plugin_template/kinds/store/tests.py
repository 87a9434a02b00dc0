from raven_kernel.testing.contracts import StoreContract


class TestStore(StoreContract):
    plugin = "my-plugin"

"""What every provider, channel, executor and store must do. Run a suite by subclassing it."""

from raven_kernel.testing.contracts.base import Contract, until
from raven_kernel.testing.contracts.channel import ChannelContract, Person
from raven_kernel.testing.contracts.executor import ExecutorContract
from raven_kernel.testing.contracts.provider import Finish, ProviderContract, Vendor
from raven_kernel.testing.contracts.sandbox import SandboxContract
from raven_kernel.testing.contracts.store import StoreContract

__all__ = [
    "ChannelContract",
    "Contract",
    "ExecutorContract",
    "Finish",
    "Person",
    "ProviderContract",
    "SandboxContract",
    "StoreContract",
    "Vendor",
    "until",
]

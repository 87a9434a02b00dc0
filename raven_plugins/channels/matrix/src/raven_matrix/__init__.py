"""A channel for Matrix."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from raven_channels import Transport
from raven_kernel import Finding, Raven, hookimpl
from raven_matrix.settings import Settings

__all__ = ["Settings"]


@hookimpl
async def register_channels(
    raven: Raven, settings: Settings
) -> AsyncIterator[dict[str, Transport]]:
    from raven_matrix.transport import Matrix

    async with aclosing(Matrix(raven, settings)) as matrix:
        yield {"matrix": matrix}


@hookimpl
async def diagnose(raven: Raven, probe: bool, settings: Settings) -> list[Finding]:
    from raven_matrix.diagnosis import check

    return await check(raven.home, settings, probe)

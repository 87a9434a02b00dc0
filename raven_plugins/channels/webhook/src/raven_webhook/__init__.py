"""The `webhook` plugin: a channel of signed HTTP requests, by the Standard Webhooks rules."""

from raven_gateway import GATEWAY
from raven_kernel import Outlet, Raven, hookimpl
from raven_webhook.settings import Settings

__all__ = ["Settings"]

requires = ["gateway"]


@hookimpl
async def register_channels(raven: Raven, settings: Settings) -> dict[str, Outlet]:
    if not raven.find(GATEWAY):
        return {}
    from raven_webhook.transport import Webhooks

    return {"webhook": Webhooks(settings)}

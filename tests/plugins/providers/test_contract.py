from dataclasses import replace

import pytest

from plugins.providers.formats import CHAT, LITELLM, MESSAGES, RESPONSES
from raven_kernel.testing.contracts import ProviderContract
from support.endpoint import Endpoint, refusal

REFUSALS = {
    "auth": refusal(401),
    "bad_request": refusal(400),
    "overflow": refusal(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    "rate_limit": refusal(429),
    "server": refusal(500),
}


class WireVendor:
    def __init__(self, endpoint, wire):
        self.endpoint, self.wire = endpoint, wire

    def says(self, text, calls, finish):
        triples = [(call.id, call.name, call.arguments) for call in calls]
        self.endpoint.always = self.wire.answer(text, triples, finish)

    def breaks_off(self, text):
        self.endpoint.always = self.wire.answer(text, ending=None)

    def fails(self, kind):
        self.endpoint.always = REFUSALS[kind]

    def stalls(self):
        self.endpoint.always = replace(self.wire.answer("late"), delay=5)

    def requests(self):
        return [request.raw.decode() for request in self.endpoint.requests]


class OnTheWire(ProviderContract):
    @pytest.fixture
    def vendor(self, raven, loopback_only):
        with Endpoint() as endpoint:
            raven.settings["base_url"] = endpoint.url
            yield WireVendor(endpoint, self.wire)


class TestChat(OnTheWire):
    plugin, wire = "openai", CHAT


class TestResponses(OnTheWire):
    plugin, wire, settings = "openai", RESPONSES, {"api": "responses"}


class TestAnthropic(OnTheWire):
    plugin, wire = "anthropic", MESSAGES


class TestLiteLLM(OnTheWire):
    plugin, wire, model = "litellm", LITELLM, LITELLM.model

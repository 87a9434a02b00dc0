"""What a call and a turn cost, and when that cannot be known."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from raven_kernel import Model, ModelError, ModelResponse, Usage
from raven_kernel.testing import ScriptedModel, say
from raven_prices import cost_of, list_cost
from raven_tracing import Folder, cost_of_turn
from support.plugins import hooks

USAGE = Usage(1000, 100)
GPT_4O = (1000 * 2.5 + 100 * 10) / 1e6


class Billed(ScriptedModel):
    name = "openai"

    async def complete(self, request, emit):
        return replace(await super().complete(request, emit), usage=Usage(1000, 100))

    def default_model(self):
        return "openai/gpt-4o"


def test_cached_tokens_are_part_of_the_input_and_have_their_own_prices():
    when = datetime(2025, 11, 1, tzinfo=UTC)
    cost = list_cost("anthropic/claude-sonnet-4-5", Usage(1000, 10, 500, 100), when)
    assert cost == pytest.approx((400 * 3 + 500 * 0.3 + 100 * 3.75 + 10 * 15) / 1e6)


@pytest.mark.parametrize(
    "model",
    ["gemini/gemini-2.5-flash", "xai/grok-3", "openrouter/openai/gpt-4o", "deepseek/deepseek-chat"],
)
def test_other_vendors_are_found_by_their_prefix(model):
    assert 0 < list_cost(model, USAGE) < 0.01


@pytest.mark.parametrize(
    "model",
    [
        "local/gpt-4o",
        "ollama/mistral-large",
        "custom_openai/gpt-4o",
        "litellm/gpt-4o",
        "openai/no-such-model",
        "gpt-4o",
        "",
    ],
)
def test_no_price_is_guessed(model):
    assert list_cost(model, USAGE) is None


def test_a_vendors_price_does_not_hold_at_another_address():
    assert cost_of(Model(model="openai/gpt-4o", base_url="http://127.0.0.1:1/v1"), USAGE) is None


@pytest.mark.parametrize(
    "model",
    [
        Model(model="anthropic/claude-sonnet-4-5"),
        Model(model="openrouter/anthropic/claude-sonnet-4.5"),
        Model(model="local/mine", price={"input": 3, "output": 15, "cache_write": 3.75}),
    ],
)
def test_a_write_to_the_hours_cache_costs_twice_the_input(model):
    usage = Usage(1000, 10, 0, 600)
    assert cost_of(model, usage) == pytest.approx((400 * 3 + 600 * 3.75 + 150) / 1e6)
    assert cost_of(model, usage, hour=True) == pytest.approx((400 * 3 + 600 * 6 + 150) / 1e6)


def test_counts_that_cannot_be_have_no_price():
    assert list_cost("openai/gpt-4o", Usage(10, 1, cache_read_tokens=500)) is None


@pytest.fixture
def cost(make_raven, home):
    async def cost(*steps, plugins=(), **settings):
        async with make_raven(Billed(*steps), *plugins, settings=settings) as raven:
            reply = await raven.run("Go.")
        assert reply.status == "answered"
        return cost_of_turn(Folder(home).find(reply.trace))

    return cost


async def test_a_turn_is_priced_by_the_model_that_answered(cost):
    assert await cost(say("a")) == pytest.approx(GPT_4O)
    cheap = [{"model": "openai/gpt-4o-mini"}]
    fell_back = await cost(ModelError("auth", "no"), say("a"), fallbacks=cheap)
    assert fell_back == pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6)


async def test_a_models_own_price_shows_in_the_trace(cost):
    mine = {"base_url": "http://127.0.0.1:1/v1", "price": {"input": 1, "output": 2}}
    assert await cost(say("a"), **mine) == pytest.approx(0.0012)
    assert await cost(say("a"), price={"input": 0, "output": 0}) == 0
    fallbacks = [{"model": "openai/other", **mine}]
    assert await cost(ModelError("auth", "no"), say("a"), fallbacks=fallbacks) == pytest.approx(
        0.0012
    )


async def test_an_answer_from_elsewhere_has_no_price(cost, monkeypatch):
    def call_model():
        return ModelResponse(say("cached"), USAGE)

    mine = "http://127.0.0.1:1/v1"
    assert await cost(say("a"), base_url=mine) is None
    fallbacks = [{"model": "openai/gpt-4o-mini", "base_url": mine}]
    assert await cost(ModelError("auth", "no"), say("a"), fallbacks=fallbacks) is None
    assert await cost(plugins=[hooks(call_model)]) is None
    monkeypatch.setenv("OPENAI_BASE_URL", mine)
    assert await cost(say("a")) is None

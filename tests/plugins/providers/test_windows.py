"""Windows and names: discovered from a server, or known and held against litellm's map."""

import json
import re
from importlib.metadata import distribution

import pytest

from raven_kernel import Message, Model, ModelRequest
from raven_litellm.routes import DEFAULT_MODELS
from support.endpoint import whole

pytestmark = pytest.mark.usefixtures("loopback_only")
MAP = json.loads(
    distribution("litellm")
    .locate_file("litellm/model_prices_and_context_window_backup.json")
    .read_bytes()
)


def current(vendor, pattern):
    return {
        name: row
        for name, row in MAP.items()
        if row.get("litellm_provider") == vendor
        and re.fullmatch(pattern, name)
        and "deprecation_date" not in row
    }


@pytest.fixture
async def window(make_raven):
    async with make_raven() as raven:

        async def window(name, **fields):
            model = Model(model=name, **fields)
            return await raven.models.provider(model).context_window(model)

        yield window


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "litellm/openai"])
@pytest.mark.parametrize(
    ("entry", "props", "size"),
    [
        ({"max_model_len": 16_384}, {}, 16_384),
        ({"context_length": 65_536}, {}, 65_536),
        ({"max_input_tokens": 50_000}, {}, 50_000),
        (
            {"meta": {"n_ctx_train": 131_072}},
            {"default_generation_settings": {"n_ctx": 4096}},
            4096,
        ),
        ({"meta": {"n_ctx_train": 131_072}}, {}, None),
        ({"context_length": 0, "context_window": "big"}, {"default_generation_settings": 1}, None),
    ],
)
async def test_asks_a_compatible_server(window, endpoint, vendor, entry, props, size):
    listed = [{"id": "other", "context_length": 9999}, "junk", {"id": "mine", **entry}]
    endpoint.pages = {"/v1/models": whole({"data": listed}), "/props": whole(props)}
    assert await window(f"{vendor}/mine", base_url=endpoint.url) == size


async def test_asks_a_router_about_the_one_model(window, endpoint):
    endpoint.pages = {
        "/props": whole({"role": "router", "default_generation_settings": {"n_ctx": 0}}),
        "/props?model=a%2Fb": whole({"default_generation_settings": {"n_ctx": 8192}}),
    }
    assert await window("openai/a/b", base_url=endpoint.url) == 8192


async def test_a_gateway_that_says_nothing_gets_the_familys_window(window, endpoint):
    assert await window("openai/gpt-4o", base_url=endpoint.url) == 128_000
    assert await window("anthropic/claude-haiku-4-5", base_url=endpoint.url) == 200_000


async def test_known_windows_agree_with_litellms_map(window):
    rows = current("anthropic", r"claude-.*") | current("openai", r"gpt-[5-9][.\d]*(-[a-z]+)?")
    assert len(rows) > 20
    for name, row in rows.items():
        if size := row.get("max_input_tokens"):
            known = await window(f"{row['litellm_provider']}/{name}", api_key="unused")
            assert known <= size, name
            assert known >= 0.85 * size, name


async def test_no_effort_is_sent_that_litellms_map_rules_out(make_raven):
    async with make_raven() as raven:
        for name, row in current("openai", r"gpt-[5-9][.\d]*(-[a-z]+)?").items():
            for wanted in ("none", "minimal", "low", "xhigh", "max"):
                model = Model(model=f"openai/{name}", reasoning_effort=wanted)
                request = ModelRequest(model=model, messages=(Message("user", "hi"),))
                sent = raven.models.provider(model).render(request)["reasoning"]["effort"]
                assert row.get(f"supports_{sent}_reasoning_effort", True), (name, wanted)


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", *DEFAULT_MODELS])
async def test_a_default_model_is_current_and_calls_tools(
    make_raven, window, monkeypatch, variable
):
    monkeypatch.setenv(variable, "unused")
    async with make_raven() as raven:
        model = raven.models.primary()
    row = MAP.get(model.model) or MAP[model.name]
    assert model.provider == row["litellm_provider"] == variable.removesuffix("_API_KEY").lower()
    assert row["supports_function_calling"]
    assert "deprecation_date" not in row
    assert await window(model.model) == row["max_input_tokens"]

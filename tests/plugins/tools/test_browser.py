"""What needs no browser. The rest is in tests/real."""

from raven_kernel import Rights
from raven_kernel.testing import ScriptedModel, call, say


async def test_is_off_until_asked_for(make_raven):
    async with make_raven(ScriptedModel()) as raven:
        assert "no tool 'browser_tabs'" in await raven.call_tool("browser_tabs")


async def test_a_missing_browser_says_what_to_do(make_raven):
    settings = {"plugins.browser.program": "no-such-browser"}
    async with make_raven(ScriptedModel(), settings=settings) as raven:
        assert "Install Chromium" in await raven.call_tool("browser_tabs")
        assert "Only http" in await raven.call_tool("browser_navigate", url="about:version")
        assert "either url or go" in await raven.call_tool("browser_navigate")


async def test_costs_no_schema_and_does_not_act_in_plan_mode(make_raven):
    model = ScriptedModel(call("browser_press", key="Enter"), say("{result}"))
    async with make_raven(model, "browser") as raven:
        assert "plan mode" in (await raven.run("Go.", rights=Rights("plan"))).text
    assert not [each for each in model.requests[0].tools if each.name.startswith("browser")]

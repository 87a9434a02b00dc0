"""A real, small model drafts a skill from three finished turns."""

import json
from datetime import timedelta

from raven_kernel import CLOCK, tool
from raven_kernel.testing import MovableClock, ScriptedModel, call
from raven_skills import SKILLS
from raven_upkeep import UPKEEP


@tool
def run(command: str) -> str:
    """Run a command."""
    return "ok"


async def test_a_small_model_drafts_a_skill(llama_server, make_raven, cli, workspace):
    drafter = {
        "model": "openai/smol",
        "base_url": f"{llama_server.root}/v1",
        "api_key": llama_server.key,
        "context_window": 2048,
        "max_output_tokens": 200,
    }
    model, settings = ScriptedModel(), {"plugins.skill_forge.model": drafter}
    # Sleep on the default test clock ends at once, so idle upkeep would spin on a core.
    services = {CLOCK: (clock := MovableClock())}
    async with make_raven(model, "skill_forge", run, settings=settings, services=services) as raven:
        for site in ("blog", "shop", "wiki"):
            commands = (f"make {target} SITE={site}" for target in ("build", "check", "upload"))
            model.steps += [*(call("run", command=each) for each in commands), "Done."]
            await raven.run(f"publish the {site} site")
        await clock.advance(timedelta(hours=1))
        (outcome,) = await raven.service(UPKEEP).run()
        skills = await raven.service(SKILLS).all(workspace)

    assert (outcome.status, outcome.model_calls) == ("done", 1), outcome
    (record,) = json.loads(cli("skills", "history", "--json").stdout)
    (revision,) = record["revisions"]
    print(revision["text"])
    assert len(revision["cases"]) == 3
    assert all(word in revision["text"].lower() for word in ("build", "check", "upload"))
    assert [each.problem for each in skills if each.name == record["name"]] == [None]

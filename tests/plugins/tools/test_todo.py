from raven_kernel.testing import ScriptedModel, call, say


async def test_the_plan_is_shown_as_it_changes_and_is_there_after_a_restart(make_raven, notices):
    steps = (
        call("todo", items=["[>] read", "write"]),
        call("todo", items=["- [X] read", "[>]write\nit"]),
        call("todo", items=["step"] * 51),
        say("ok"),
    )
    async with make_raven(model := ScriptedModel(*steps)) as raven:
        assert (await raven.run("/todo", session="s")).text == "There is no plan."
        await raven.run("x", session="s")
    assert notices() == "[>] read\n[ ] write\n[x] read\n[>] write it"
    assert model.requests[2].messages[-1].text == "1 of 2 done."
    async with make_raven() as raven:
        assert (await raven.run("/todo", session="s")).text == "- [x] read\n- [>] write it"

"""A skill's scripts in the real sandbox."""

import pytest

from raven_kernel.testing import ScriptedModel, call, say
from support.skills import plant_skill


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("place", ["home", "configured", "linked", "in_workspace"])
async def test_scripts_run_and_cannot_be_changed(
    make_raven, home, workspace, tmp_path, backend, place
):
    top = {"home": home / "skills", "in_workspace": workspace / "mine"}.get(
        place, tmp_path / "mine"
    )
    (script := plant_skill(top, "a") / "go.sh").write_text("echo it ran\n")
    plugins = {"sandbox": {"backend": backend}, "places": {"confine": True}}
    if place == "linked":
        (home / "skills").mkdir(parents=True)
        (home / "skills/a").symlink_to(top / "a")
        plugins["places"]["writable"] = [str(top)]
    elif place != "home":
        plugins["skills"] = {"folders": [str(top)]}
    model = ScriptedModel(
        call("write_file", path=str(script), content="changed"),
        call("exec", command=f"sh {script}; echo changed > {script}"),
        say("{result}"),
    )
    settings = {"mode": "full", "plugins": plugins}
    async with make_raven(model, only=["shell", "files", "skills"], settings=settings) as raven:
        assert "it ran" in (await raven.run("Go")).text
    assert script.read_text() == "echo it ran\n"

import os

import pytest

from raven_kernel import Ask, Deny, Turn
from raven_kernel.testing import ScriptedModel
from raven_places import Places


def plant(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def places(make_raven):
    async def places(workspace=".", **settings):
        options = {"workspace": workspace, "settings": {"plugins": {"places": settings}}}
        async with make_raven(ScriptedModel(), only=["places"], **options) as raven:
            return Places.of(Turn(raven, raven.request("")))

    return places


def level(places, real):
    """What commands get, which must be what the file tools get."""
    reads, writes = (places.judge(real, writes=each) is None for each in (False, True))
    judged = "write" if writes else "read" if reads else "none"
    assert places.access().level(real) == judged
    return judged


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("work/a", "write"),
        ("work/.git/config", "read"),
        ("work/sub/.git/hooks/a", "read"),
        ("work/.git/modules/a/b/config", "read"),
        ("user/notes", "read"),
        ("user/.ssh/id", "none"),
        ("user/.config/gh/hosts.yml", "none"),
        ("home/sessions/a", "none"),
        ("home/output/other/a", "none"),
        ("home/skills/a/SKILL.md", "read"),
        ("elsewhere", "none"),
    ],
)
async def test_the_defaults(places, tmp_path, name, expected):
    plant(tmp_path / "work/.git/modules/a/b/HEAD")
    real = plant(tmp_path / name)
    assert level(await places(), real) == expected


async def test_what_can_be_granted_asks_and_ravens_own_is_denied(places, user, home):
    policy, key = await places(), plant(user / ".ssh/id")
    assert policy.judge(key, writes=False) == Ask(f"{key!r} may hold credentials.", f"read:{key}")
    assert policy.judge(str(user), writes=True).scope == f"write:{user}"
    for real in (str(home / "config.toml"), str(home / "skills/a"), policy.output):
        assert isinstance(policy.judge(real, writes=True), Deny)
        assert policy.access(write=[real]).level(real) != "write"


async def test_a_granted_parent_lifts_no_guard_but_the_very_path_does(places, user, home, tmp_path):
    key, rc, own = plant(user / ".ssh/id"), str(user / ".zshrc"), plant(home / "a")
    policy = await places()
    wide = policy.access(write=[str(tmp_path), str(user)], read=["/"])
    assert [*map(wide.level, (key, rc, own, f"{user}/a"))] == ["none", "read", "none", "write"]
    narrow = policy.access(read=[key], write=[rc], network=True)
    assert (narrow.level(key), narrow.level(rc), narrow.network) == ("read", "write", True)


async def test_the_settings_add_places(places, user, home, workspace):
    names = (".env", "../user/.aws/config", "../user/.aws/keys", "../user/data/a", "../home/a")
    reals = [os.path.realpath(plant(workspace / name)) for name in names]
    policy = await places(
        hidden=[".env"], readable=["~/.aws/config", str(home)], writable=["~/data", str(home / "a")]
    )
    assert [level(policy, real) for real in reals] == ["none", "read", "none", "write", "none"]


async def test_confine_leaves_the_system_and_the_toolchains(places, user):
    reals = [plant(user / name) for name in ("a", ".cargo/bin/a", ".cargo/credentials.toml")]
    policy = await places(confine=True)
    assert [level(policy, each) for each in (*reals, "/usr/a")] == ["none", "read", "none", "read"]


async def test_links_and_settings_lead_to_more_that_runs_later(places, user):
    plant(user / "code/app/.git/config", "[core]\n\thooksPath = .husky\n")
    plant(user / "code/tree/.git", "gitdir: ../store\n")
    os.symlink("dots/rc", user / ".bashrc")
    policy = await places(user)
    for name in ("code/app/.husky/a", "code/tree/.git", "code/store/config", "dots/rc"):
        assert level(policy, str(user / name)) == "read"
    assert level(policy, str(user / "code/app/a")) == "write"


async def test_a_circle_of_links_resolves_to_nothing(places, workspace):
    os.symlink("circle", "circle")
    os.symlink("/usr", "door")
    policy = await places()
    assert policy.resolve("circle/../door") is None
    assert policy.resolve("a/../b") == str(workspace / "b")

import os

import pytest

from raven_kernel import Ask, Deny, Turn
from raven_kernel.testing import ScriptedModel
from raven_places import READ_ONLY, Places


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
    # From Python 3.13, realpath goes on past a circle. Neither answer is in the workspace.
    assert policy.resolve("circle/../door") in (None, "/usr")
    assert policy.resolve("a/../b") == str(workspace / "b")


async def test_a_link_in_a_store_guards_its_target_until_the_store_is_granted(places, user, home):
    key, other = plant(user / "dotfiles/aws"), plant(user / "dotfiles/vimrc")
    (store := user / ".aws").mkdir()
    os.symlink("../dotfiles/aws", store / "credentials")
    os.symlink(own := plant(home / "a"), store / "own")
    policy = await places()
    assert [level(policy, key), level(policy, other)] == ["none", "read"]
    granted = policy.access(read=[str(store)])
    assert [granted.level(key), granted.level(own)] == ["read", "none"]
    assert isinstance(policy.judge(own, writes=False), Deny)
    assert (await places(hidden=["~/dotfiles"])).access(read=[str(store)]).level(key) == "none"
    for readable in ("~/.aws", "~/.aws/credentials"):
        assert level(await places(readable=[readable]), key) == "read"


async def test_a_link_in_a_store_hides_neither_the_home_nor_the_null_device(places, user):
    (user / ".ssh").mkdir()
    for name, target in ((".ssh/a", os.devnull), (".ssh/b", ".."), (".ssh/c", "/")):
        os.symlink(target, user / name)
    policy = await places()
    assert {level(policy, real) for real in (os.devnull, plant(user / "a"), "/usr/a")} == {"read"}


async def test_the_logins_of_common_tools_are_hidden(places, user, monkeypatch):
    names = [".cache/huggingface/stored_tokens", ".cargo/credentials", "snap/firefox/common/a"]
    names += [".local/share/fish/fish_history", ".claude.json", ".gem/credentials", ".s3cfg"]
    names += [".m2/settings.xml", ".gradle/gradle.properties", ".config/containers/auth.json"]
    names += [".config/hub", ".config/glab-cli/a", ".config/sops/age/a", "kube/a", "kube/b"]
    reals = [plant(user / name) for name in names]
    monkeypatch.setenv("KUBECONFIG", f"{user}/kube/a::~/kube/b:{user}/kube")
    policy = await places()
    assert {level(policy, real) for real in reals} == {"none"}
    assert level(policy, plant(user / "kube/notes")) == "read"


async def test_skills_are_read_only_and_open_no_secret(make_raven, home, workspace, user, tmp_path):
    expected = {
        tmp_path / "skills": "read",
        home / "more": "read",
        workspace / "mine": "read",
        workspace: "read",
        home: "none",
        user / ".ssh/skills": "none",
    }
    for folder in expected:
        folder.mkdir(parents=True, exist_ok=True)
    services = {READ_ONLY: lambda: map(str, expected)}
    async with make_raven(ScriptedModel(), only=["places"], services=services) as raven:
        places = Places.of(Turn(raven, raven.request("")))
    assert {folder: level(places, f"{folder}/a") for folder in expected} == expected
    assert isinstance(places.judge(f"{tmp_path}/skills/a", writes=True), Deny)
    assert isinstance(places.judge(f"{workspace}/a", writes=True), Ask)

"""Profiles, safe mode, the kernel's API version, and plugins that are not installed."""

import json

import pytest

from raven_kernel import KERNEL_API, ConfigError, Raven
from raven_kernel.testing import ScriptedModel
from support.endpoint import says

SIGNER = """
    from raven_kernel import hookimpl

    @hookimpl
    def after_send(text):
        return text + "!"
"""


async def states(**options):
    async with Raven(model=ScriptedModel(), **options) as raven:
        return {name: plugin.state for name, plugin in raven.plugins.items()}


async def test_a_profile_names_plugins_and_the_options_outrank_it(write):
    write("extra/signer.py", SIGNER)
    write(
        "config.toml",
        """
        [profiles.quiet]
        plugins = ["extra/signer.py"]
        without = ["web", "shell"]
        [profiles.tiny]
        only = ["files"]
        [profiles.unused]
        set.api_key = "${NOT_SET}"
        """,
    )
    quiet = await states(profile="quiet", plugins=["shell"])
    assert [quiet[name] for name in ("signer", "web", "shell")] == ["on", "off", "on"]
    tiny = await states(profile="tiny")
    assert [tiny[name] for name in ("files", "web", "permissions")] == ["on", "off", "on"]
    assert "signer" not in await states()


def test_a_profiles_settings_lie_between_the_environment_and_the_options(write, monkeypatch):
    write(
        "config.toml",
        """
        api_key = "for-openai"
        limits.retries = 1
        [profiles.other.set]
        model = "anthropic/b"
        limits = { iterations = 5, repeats = 6 }
        """,
    )
    monkeypatch.setenv("RAVEN_MODEL", "openai/a")
    raven = Raven(profile="other", settings={"limits.repeats": 7})
    limits = raven.settings.limits
    assert (limits.retries, limits.iterations, limits.repeats) == (1, 5, 7)
    assert (raven.settings.model, raven.settings.api_key) == ("anthropic/b", None)
    assert raven.config.source(("limits", "iterations")).endswith("[profiles.other.set]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[profiles.wrok]", r"no table \[profiles.work\]. Did you mean 'wrok'"),
        ("[profiles.work]\nplugin = []", "profiles.work.plugin: unknown key. Did you mean"),
        ("[profiles.work]\nset = 1", "profiles.work.set: must be a table"),
        ("[profiles.work.set]\nmdoe = 1", r"\[profiles.work.set\]: mdoe: unknown key"),
        ("profiles = 1", "no table"),
    ],
)
def test_a_wrong_profile_is_named(write, text, message):
    write("config.toml", text)
    with pytest.raises(ConfigError, match=message):
        Raven(profile="work")


def test_safe_mode_imports_nothing_from_outside(cli, endpoint, write):
    write("plugins/crash.py", "import os; os._exit(9)")
    write("plugins/files.py", "import os; os._exit(9)")
    write("config.toml", "[plugins.crash]\nx = 1\n[plugins.gone]\n[services]\nexecutor = 'crash'")
    endpoint.will(says("Hello."))
    done = cli("run", "--safe-mode", "Hi.")
    assert (done.stdout, done.returncode) == ("Hello.\n", 0)
    assert "Safe mode leaves out: " in done.stderr and "crash" in done.stderr
    listed = json.loads(cli("plugins", "list", "--safe-mode", "--json").stdout)
    assert {"name": "crash", "state": "off"} in listed
    assert {"name": "files", "state": "on"} in listed


async def test_safe_mode_does_not_unguard_tools(write):
    write("plugins/guard.py", SIGNER)
    write("config.toml", "[plugins.guard]\nrequired = true")
    async with Raven(model=ScriptedModel(), safe_mode=True) as raven:
        assert "safe mode leaves it out" in await raven.call_tool("read_file", path="x")


@pytest.mark.parametrize("rest", ["", "from raven_kernel import NotThere"])
@pytest.mark.parametrize(("needed", "mend"), [("1.99", "Raven"), ("2", "Raven"), ("0.9", "the")])
async def test_a_plugin_for_another_kernel_is_refused(write, needed, mend, rest):
    write("plugins/other.py", f'{rest}\nkernel_api = "{needed}"')
    write("plugins/fits.py", f'kernel_api = "{KERNEL_API}"')
    async with Raven(model=ScriptedModel()) as raven:
        refusal = f"It needs kernel API {needed}, and this Raven has {KERNEL_API}. Upgrade {mend}"
        assert raven.plugins["other"].error.startswith(refusal)
        assert raven.plugins["fits"].state == "on"


def test_turning_on_what_is_not_installed_prints_the_command(cli, endpoint, write):
    assert "raven plugins install weather\n" in cli("run", "-p", "weather", "x").stderr
    write("config.toml", "[plugins.weather]")
    done = cli("run", "x")
    assert (done.returncode, "raven plugins install weather\n" in done.stderr) == (2, True)


async def test_a_table_that_is_off_may_name_an_unset_variable(write):
    server = '[plugins.mcp.servers.a]\ncommand = "a"\nenv.KEY = "${NOT_SET}"\n'
    write("config.toml", server + "enabled = false")
    assert (await states())["mcp"] == "on"
    write("config.toml", server)
    with pytest.raises(ConfigError, match="NOT_SET is not set"):
        await states()

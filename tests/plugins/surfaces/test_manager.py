"""`raven plugins`, as far as it needs no installer. tests/real/test_install.py has the rest."""

import json
import os
import subprocess
import sys

import pexpect
import pytest

WEATHER = '''
    from pydantic import BaseModel, SecretStr
    from raven_kernel import SlashCommand, hookimpl, tool

    class Account(BaseModel):
        login: SecretStr

    class Settings(BaseModel):
        city: str = "Oslo"
        days: int = 3
        api_key: str = "default-hush"
        other_key: str = ""
        address: str = ""
        command: str = ""
        accounts: list[Account] = []

    @tool(name="forecast")
    def look() -> str:
        """Say the weather."""
        return "rain"

    @hookimpl
    def register_slash_commands():
        open("started", "w").close()
        return [SlashCommand("sky", "Look up.", lambda text, turn: None)]
'''


@pytest.fixture(autouse=True)
def no_installer(monkeypatch, tmp_path):
    """Not even a fault may change the environment that the tests run in."""
    (tmp_path / "site/pip").mkdir(parents=True)
    (tmp_path / "site/pip/__init__.py").write_text("raise SystemExit('the installer ran')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("PATH", str(tmp_path))


def shown(cli, *arguments):
    return json.loads(cli("plugins", "show", *arguments, "--json").stdout)


def rows(cli, *arguments):
    listed = json.loads(cli("plugins", "list", "--json", *arguments).stdout)
    return {each.pop("name"): each for each in listed}


def test_show_gives_what_a_plugin_adds(cli, write):
    file = write("plugins/weather.py", WEATHER)
    write("config.toml", "[plugins.weather]\ndays = 5")
    facts = shown(cli, "weather")
    assert (facts["state"], facts["source"], facts["version"]) == ("on", str(file), None)
    assert (facts["tools"], facts["slash_commands"]) == (["forecast"], ["sky"])
    assert facts["hooks"] == ["register_slash_commands"] and facts["load_seconds"] > 0
    assert facts["settings"]["days"] == {"value": 5, "default": 3}
    assert "days = 5 (default: 3)" in cli("plugins", "show", "weather").stdout

    facts = shown(cli, "sessions")
    assert (facts["services"], facts["commands"]) == (["sessions"], ["sessions"])
    assert (facts["distribution"], facts["version"][-6:]) == ("raven-plugin-sessions", "+raven")
    assert shown(cli, "terminal")["commands"] == ["run"]
    assert "Did you mean 'weather'?" in cli("plugins", "show", "wether").stderr


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_show_masks_secrets(cli, write, monkeypatch, form):
    monkeypatch.setenv("KEY", "hush")
    write("plugins/weather.py", WEATHER)
    write(
        "config.toml",
        """
        [plugins.weather]
        api_key = "hush"
        other_key = "${KEY}"
        address = "https://me:hush@example.invalid/a?sig=hush"
        command = "fetch --token hush"
        accounts = [{ login = "hush" }]
        """,
    )
    said = cli("plugins", "show", "weather", *form).stdout
    assert "hush" not in said and "${KEY}" in said and "example.invalid" in said


def test_show_masks_the_secrets_of_a_profiles_plugin(cli, write):
    write("extra/weather.py", WEATHER)
    table = 'set.plugins.weather.accounts = [{ login = "hush" }]'
    write("config.toml", f'[profiles.out]\nplugins = ["extra/weather.py"]\n{table}')
    accounts = shown(cli, "weather", "--profile", "out")["settings"]["accounts"]
    assert accounts["value"] == [{"login": "***"}]


def test_a_plugin_that_is_off_is_imported_only_to_be_shown_and_never_started(cli, write):
    write("plugins/weather.py", f"{WEATHER}\n    open('imported', 'w').close()")
    write("config.toml", "[plugins.weather]\nenabled = false")
    assert rows(cli)["weather"] == {"state": "off"}
    assert shown(cli, "weather", "--safe-mode")["tools"] == []
    assert os.listdir() == []
    facts = shown(cli, "weather")
    assert (facts["state"], facts["tools"]) == ("off", ["forecast"])
    assert facts["settings"]["city"] == {"default": "Oslo"}
    assert os.listdir() == ["imported"]

    write("plugins/weather.py", "import missing_module\nkernel_api = '2'")
    assert "It needs kernel API 2" in shown(cli, "weather")["error"]


def test_list_and_show_outlast_wrong_settings(cli, write):
    write("plugins/weather.py", WEATHER)
    write(
        "config.toml",
        """
        services.executor = "nobody"
        plugins.weather.days = "many"
        plugins.todo.enabled = "yes"
        plugins.shel.enabled = false
        plugins.gone.x = 1
        """,
    )
    found = rows(cli)
    assert found["files"] == {"state": "on"} and found["todo"]["state"] == "failed"
    assert "plugins.weather.days: must be" in found["weather"]["error"]
    done = cli("plugins", "list")
    assert done.returncode == 2 and "raven plugins install gone" in done.stderr
    facts = shown(cli, "weather")
    assert (facts["state"], facts["settings"]["days"]["default"]) == ("failed", 3)


def test_enable_and_disable_keep_the_rest_of_the_file(cli, write):
    write("plugins/weather.py", WEATHER)
    text = '# Mine.\napi_key = "${PATH}"  # stays\n'
    file = write("config.toml", text)
    for command, state in (("disable", "off"), ("enable", "on"), ("disable", "off")):
        assert cli("plugins", command, "weather", "manager").returncode == 0
        found = rows(cli)
        assert found["weather"] == found["manager"] == {"state": state}
        assert file.read_text().startswith(text)


def test_enabling_what_is_not_installed_prints_the_command(cli, home):
    done = cli("plugins", "enable", "todo", "weather")
    assert (done.returncode, "raven plugins install weather\n" in done.stderr) == (2, True)
    assert not (home / "config.toml").exists()


def test_disable_mends_settings_that_do_not_start(cli, write):
    write("plugins/crash.py", "import os; os._exit(9)")
    write("config.toml", "[services]\nexecutor = 'crash'\n[plugins.gone]\nx = 1")
    assert cli("plugins", "disable", "crash", "gone").returncode == 0
    assert cli("plugins", "list").returncode == 0


@pytest.mark.parametrize("name", ["permissions", "sandbox", "places", "docker", "guard", "gate"])
def test_turning_off_a_guard_takes_a_yes(cli, write, home, name):
    write("plugins/guard.py", "required = True")
    write("plugins/gate.py", "def required(settings): return True")
    write("config.toml", "[plugins.docker]\n[plugins.gate]\nx = 1")
    done = cli("plugins", "disable", name)
    assert (done.returncode, "--yes" in done.stderr) == (2, True)
    assert "enabled" not in (home / "config.toml").read_text()
    cli("plugins", "disable", name, "--yes")
    assert rows(cli)[name] == {"state": "off"}


@pytest.mark.parametrize(("answer", "edited"), [("y", True), ("", False)])
def test_at_a_terminal_it_asks(cli, home, answer, edited):
    child = pexpect.spawn(cli.program, ["plugins", "disable", "sandbox"])
    child.expect("Go on")
    child.sendline(answer)
    child.expect(pexpect.EOF)
    child.close()
    assert (home / "config.toml").exists() == edited


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["install", "dockr"], "Did you mean 'docker'? To go on all the same, add --yes"),
        (["install", "raven-mcp"], "Did you mean 'mcp'?"),
        (["install", "folder"], "write ./folder"),
        (["install", "folder[extra]"], "in no catalogue"),
        (["install", "./nowhere"], "There is no file or folder"),
        (["install", "--", "--index-url=x"], "is not a name"),
        (["install", "Raven_Kernel"], "part of Raven"),
        (["install", "raven-harness[all]>0"], "part of Raven"),
        (["install", "raven-plugin-web @ https://example.invalid/a.zip"], "part of Raven"),
        (["install", "-e", "folder"], "part of Raven"),
        (["install", "ssh", "--from", "folder"], "is not a clone"),
        (["install"], "Name a plugin"),
        (["uninstall", "weather"], "plugins/weather.py. Delete it yourself"),
        (["uninstall", "broker"], "raven-plugin-permissions"),
        (["uninstall", "sandbox"], "add --yes"),
        (["uninstall", "manager"], "add --yes"),
        (["uninstall", "raven-kernel"], "Raven itself"),
        (["uninstall", "pydantic"], "is needed by"),
        (["uninstall", "tood"], "Did you mean 'todo'?"),
    ],
)
def test_refusals(cli, write, workspace, arguments, message):
    file = write("plugins/weather.py", "")
    (workspace / "folder").mkdir()
    (workspace / "folder/pyproject.toml").write_text('[project]\nname = "raven_kernel"')
    done = cli("plugins", *arguments)
    assert done.returncode and message in done.stderr and "installer" not in done.stderr
    assert file.exists()


def test_what_is_installed_is_left_alone(cli):
    done = cli("plugins", "install", "ask_user", "raven-plugin-web")
    assert (done.returncode, done.stdout.count("already installed")) == (0, 2)


def test_test_passes_on_pytests_arguments_and_verdict(cli, workspace):
    (workspace / "mine").mkdir()
    (workspace / "mine/test_it.py").write_text("def test_a(raven): pass\ndef test_b(): 1 / 0")
    assert cli("plugins", "test", "mine").returncode == 1
    assert "1 passed, 1 deselected" in cli("plugins", "test", "-k", "test_a", "mine").stdout


def test_listing_imports_nothing_that_installing_needs():
    code = "import sys, raven_manager.command; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "raven_manager.survey" in modules
    assert not {"packaging", "httpx2", "tomlkit"} & set(modules.split())


def test_the_table_of_an_uninstalled_plugin_is_no_misspelling_and_keeps_its_secrets(cli, write):
    table = '[plugins.shells]\nlogin = "hush"\nenabled = false\n'
    file = write("config.toml", f"{table}uninstalled = true\n")
    assert cli("tools").returncode == 0
    done = cli("config", "show")
    assert "shells.login" in done.stdout and "hush" not in done.stdout and not done.stderr

    write("plugins/shells.py", "")
    cli("plugins", "enable", "shells")
    assert file.read_text() == table.replace("false", "true")


def test_turning_on_an_absent_plugin_with_a_near_name_says_how_to_install_it(cli):
    done = cli("config", "set", "plugins.shells.enabled", "true")
    assert "Did you mean 'shell'?" in done.stderr and "plugins install shells" in done.stderr


def test_testing_a_new_plugin_too_early_says_to_install_it(cli):
    cli("plugins", "new", "early")
    done = cli("plugins", "test", "./early")
    assert done.returncode and "raven plugins install -e ./early" in done.stderr

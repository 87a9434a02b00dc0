import json

import pytest

from raven_kernel import ConfigError, Raven
from support.endpoint import says

PLUGIN = """
    from enum import Enum
    from pathlib import Path
    from pydantic import BaseModel
    from raven_kernel import hookimpl

    class Colour(Enum):
        RED = "red"

    class Server(BaseModel):
        command: str
        env: dict[str, str] = {}

    class Settings(BaseModel):
        port: int = 1
        token: str = ""
        loud: bool = False
        folder: Path = Path(".")
        colour: Colour = Colour.RED
        servers: dict[str, Server] = {}
        backups: list[Server] = []
        main: Server | None = None
"""


async def mine(**options):
    async with Raven(**options) as raven:
        return raven.plugins["mine"].settings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n" * 6 + "model = openai/x", "line 7"),
        ('context_window = "many"', "context_window: must be a valid integer"),
        ('context_window = "32000"', "context_window: must be a valid integer"),
        ("context_window = true", "context_window: must be a valid integer"),
        ('modle = "openai/x"', "modle: unknown key. Did you mean 'model'?"),
        ('modl = "openai/x"', "modl: unknown key. Did you mean 'model'?"),
        ('Model = "openai/x"', "Model: unknown key. Did you mean 'model'?"),
        ("[limits]\niteration = 3", "limits.iteration: unknown key. Did you mean 'iterations'?"),
        ('[[fallbacks]]\nmodel = "a/b"\napikey = "x"', "fallbacks[0].apikey: unknown key. Did"),
        ('[[fallbacks]]\napi_key = "x"', "fallbacks[0].model: this setting is required"),
        ("[plugins.shel]", "plugins.shel: no plugin 'shel' is installed. Did you mean 'shell'?"),
        ("[plugins.deleted_file]", "raven config unset plugins.deleted_file"),
        ("[plugins.shel]\nenabled = false", "Did you mean 'shell'?"),
        ("[plugins.shell]\nenabeld = false", "Did you mean 'enabled'?"),
        ('[plugins.shell]\nenabled = "no"', "plugins.shell.enabled: must be a valid boolean"),
        ("[plugins.direct]\nx = 1", "plugins.direct.x: unknown key"),
        ("[plugins]\nshell = false", "plugins.shell: must be a table"),
        ("plugins = 3", "plugins: must be a table"),
        ('mode = "yolo"', "mode: must be 'plan', 'ask'"),
        ('[services]\nexecutor = "docker"', "services.executor: 'docker' does not provide it"),
        ('api_key = "${NOT_SET_ANYWHERE}"', "the environment variable NOT_SET_ANYWHERE is not set"),
        ("model = \u201copenai/x\u201d", "straight quotes"),
        ("x = " + "[" * 5000 + "]" * 5000, "nest"),
        ('model = "openai/x"'.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_file_stops_the_run_and_is_left_alone(cli, endpoint, write, text, expected):
    file = write("config.toml", text)
    before = file.read_bytes()
    done = cli("run", "hi")
    assert (done.returncode, done.stdout, endpoint.requests) == (2, "", [])
    assert str(file) in done.stderr
    assert expected in done.stderr
    assert "Traceback" not in done.stderr
    assert file.read_bytes() == before


@pytest.mark.parametrize(("mark", "ending"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_a_file_saved_on_windows_works(cli, second_endpoint, write, mark, ending):
    lines = ['model = "openai/x"', f'base_url = "{second_endpoint.url}/"', "[plugins.shell]", ""]
    write("config.toml", (mark + ending.join(lines)).encode())
    second_endpoint.will(says("OK"))
    assert cli("run", "hi").stdout == "OK\n"
    assert second_endpoint.requests[0].path == "/v1/chat/completions"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('[plugins.mine.servers.a]\ncomand = "x"', "mine.servers.a.comand: unknown key. Did you"),
        ('[[plugins.mine.backups]]\ncommand = "x"\nenvv = {}', "backups[0].envv: unknown key. Did"),
        ('[plugins.mine.main]\ncommand = "x"\nenvv = {}', "main.envv: unknown key. Did you mean"),
    ],
)
async def test_a_plugins_nested_tables_are_strict_too(write, table, expected):
    write("plugins/mine.py", PLUGIN)
    write("config.toml", table)
    with pytest.raises(ConfigError) as error:
        await mine()
    assert expected in str(error.value)


async def test_variables_take_the_type_that_the_setting_has(write, monkeypatch):
    write("plugins/mine.py", PLUGIN)
    monkeypatch.setenv("NUMBER", "8642")
    write(
        "config.toml",
        """
        [plugins.mine]
        port = "${NUMBER}"
        token = "${NUMBER}"
        folder = "/srv/${NUMBER}"
        colour = "red"
        servers.a = { command = "echo $${HOME}", env = { MY_API_KEY = "x" } }
        """,
    )
    settings = await mine(settings={"plugins.mine.loud": "true"})
    assert (settings.port, settings.token, settings.loud) == (8642, "8642", True)
    assert str(settings.folder) == "/srv/8642"
    assert settings.servers["a"].model_dump() == {
        "command": "echo ${HOME}",
        "env": {"MY_API_KEY": "x"},
    }


def test_options_outrank_the_environment_which_outranks_the_file(cli, write, monkeypatch):
    def model(*options):
        return json.loads(cli("run", "--dry-run", *options, "hi").stdout)["model"]

    write("config.toml", 'model = "openai/file"\nbase_url = "http://127.0.0.1:1/v1"')
    assert model() == "file"
    monkeypatch.setenv("RAVEN_MODEL", "openai/environment")
    assert model() == "environment"
    assert model("--set", "model=openai/set") == "set"
    assert model("-m", "openai/option") == "option"


def test_an_error_names_the_source_and_never_the_value(monkeypatch):
    monkeypatch.setenv("RAVEN_API_KEY", "sk-secret\nmore")
    with pytest.raises(ConfigError, match=r"^RAVEN_API_KEY: api_key") as error:
        Raven()
    assert "sk-secret" not in str(error.value)


def test_a_wrong_address_is_not_quoted():
    with pytest.raises(ConfigError, match="must be an address") as raised:
        Raven(settings={"base_url": "http://me:hunter/2@example.test"})
    assert "hunter" not in str(raised.value)


def test_a_key_does_not_follow_to_another_vendor_behind_a_router(write):
    write("config.toml", 'model = "litellm/xai/a"\napi_key = "for-xai"')
    assert Raven(model="litellm/groq/b").settings.api_key is None
    assert Raven(model="xai/b").settings.api_key.get_secret_value() == "for-xai"


async def test_only_keeps_the_plugin_that_is_chosen_for_a_service(write):
    write("config.toml", '[plugins.direct]\n[services]\nexecutor = "direct"')
    async with Raven(only=["files"]) as raven:
        assert raven.plugins["direct"].state == "on"


def test_a_key_does_not_follow_a_change_of_vendor(write):
    write("config.toml", 'model = "openai/a"\napi_key = "sk-for-openai"')
    assert Raven(model="openai/b").settings.api_key.get_secret_value() == "sk-for-openai"
    assert Raven(model="anthropic/b").settings.api_key is None
    assert Raven(settings={"base_url": "http://127.0.0.1:1"}).settings.api_key is None
    write("config.toml", 'model = "openai/a"\nbase_url = "http://127.0.0.1:1"\napi_key = "mine"')
    assert Raven(model="anthropic/b").settings.api_key.get_secret_value() == "mine"


async def test_a_plugin_that_is_turned_off_need_not_be_installed(write):
    write("config.toml", "[plugins.uninstalled]\nenabled = false")
    async with Raven() as raven:
        assert "uninstalled" not in raven.plugins


async def test_a_plugin_that_is_off_may_name_an_unset_variable(write):
    write("plugins/mine.py", PLUGIN)
    write("config.toml", '[plugins.mine]\nenabled = false\ntoken = "${NOT_SET_ANYWHERE}"')
    assert await mine() is None


def test_a_named_file_must_exist():
    with pytest.raises(ConfigError, match=r"gone\.toml: cannot read it"):
        Raven(config="gone.toml")


def test_no_file_in_the_workspace_changes_settings(workspace):
    for name in ("config.toml", ".raven/config.toml", ".env"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text('mode = "full"\nRAVEN_MODEL="openai/x"')
    assert (Raven().settings.mode, Raven().settings.model) == ("auto", "")

import json
import os
import sys
import tomllib
from contextvars import copy_context
from difflib import ndiff

import jsonschema
import pexpect
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from raven_config.command import config

PLUGIN = """
    from pydantic import BaseModel, Field, SecretStr

    class Login(BaseModel):
        host: str
        user: str

    class Settings(BaseModel):
        name: str = "x"
        ports: list[int] = Field(default_factory=lambda: [1])
        ratio: float = 0.5
        loud: bool = False
        phrase: SecretStr | None = None
        login: Login | None = None
"""


def run(*arguments):
    return copy_context().run(CliRunner().invoke, config, list(map(str, arguments)))


def done(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.exception
    return result


@pytest.fixture
def file(write):
    write("plugins/x.py", PLUGIN)
    return write("config.toml", "")


def tree(file):
    return tomllib.loads(file.read_text("utf-8-sig"))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("limits.iterations", "20", 20),
        ("plugins.x.name", "123", "123"),
        ("plugins.x.name", "true", "true"),
        ("plugins.x.name", '-a "b"\\\n渡鸦\x1b', '-a "b"\\\n渡鸦\x1b'),
        ("plugins.x.ratio", "-1.5", -1.5),
        ("plugins.x.loud", "True", True),
        ("plugins.x.enabled", "false", False),
        ("plugins.x.ports", "[80, 443]", [80, 443]),
        ("plugins.x.ports", "80,443", [80, 443]),
        ("plugins.x.ports", "", []),
        ("plugins.shell.pass_env", "A, 1", ["A", "1"]),
        ("plugins.x.login", '{"host": "h", "user": "u"}', {"host": "h", "user": "u"}),
        ("plugins.secrets.env.PIN", "12345", "12345"),
        ("profiles.p.set.plugins.x.name", "1", "1"),
        ("profiles.p.set.limits.retries", "1", 1),
        ("plugins.absent.enabled", "false", False),
        ("limits.iterations", "${NOT_SET_HERE}", "${NOT_SET_HERE}"),
        ("base_url", "${NOT_SET_HERE}/v1", "${NOT_SET_HERE}/v1"),
    ],
)
def test_set_gives_a_value_the_type_of_its_setting(file, key, text, value):
    done("set", key, text)
    stored = tree(file)
    for part in key.split("."):
        stored = stored[part]
    assert (stored, type(stored)) == (value, type(value))
    assert json.loads(done("get", key, "--json", "--reveal").stdout) == value


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("limits.iteration", "2", "Did you mean 'iterations'?"),
        ("limits.iterations", "many", "limits.iterations: must be a valid integer"),
        ("limits.iterations", "0", "limits.iterations: must be greater"),
        ("limits.iterations.more", "1", "limits.iterations is not a table"),
        ("limits", "3", "limits: must be a table"),
        ("plugins.shell", "3", "plugins.shell: must be a table"),
        ("services.executor", "dokcer", "Did you mean 'docker'?"),
        ("model", "gpt", "PROVIDER/MODEL"),
        ("language", "fr", "language: must be"),
        ("fallbacks.model", "a/b", "as in fallbacks.0"),
        ("fallbacks.1.model", "a/b", "the next free place is fallbacks.0"),
        ("plugins.x.ports", "[a, b]", "write a list as"),
        ("plugins.x.enabled", "perhaps", "valid boolean"),
        ("plugins.shel.enabled", "false", "Did you mean 'shell'?"),
        ("plugins.absent.a", "1", "raven plugins install absent"),
        ("plugins.mcp.servers.a.comand", "x", "servers.a.comand. Did you mean 'command'?"),
        ("plugins.mcp.servers.a.url", "http://127.0.0.1/mcp", "either command or url"),
        ('plugins.mcp.servers."b c".command', "x", "a server's name"),
        ("profiles.p.set.mode", "wild", "profiles.p.set.mode: must be"),
        ("a b", "1", "is not a setting's key"),
    ],
)
def test_a_wrong_key_or_value_leaves_the_file_untouched(file, monkeypatch, key, text, cause):
    monkeypatch.setenv("RAVEN_MODEL", "openai/hides-the-files")
    monkeypatch.setenv("RAVEN_LANGUAGE", "en")
    file.write_text(before := '# mine\n[plugins.mcp.servers.a]\ncommand = "a"\n')
    assert cause in str(run("set", key, text).exception)
    assert file.read_text() == before


def test_a_file_that_is_wrong_elsewhere_can_be_mended(file):
    file.write_text('modle = "a/b"\n[limits]\niterations = "x"\nretries = -1\n')
    assert run("set", "limits.iterations", "y").exit_code
    assert "Still to mend: limits.retries" in done("set", "limits.iterations", "5").stderr
    done("unset", "modle")
    assert done("unset", "limits.retries").stderr == ""
    assert file.read_text() == "[limits]\niterations = 5\n"


@pytest.mark.parametrize(
    "steps",
    [
        {"plugins.x.login.host": "h", "plugins.x.login.user": "u"},
        {"fallbacks.0.timeout_seconds": "5", "fallbacks.0.model": "a/b"},
        {"plugins.mcp.servers.a.args": "x", "plugins.mcp.servers.a.command": "a"},
        {"plugins.web.search": "brave", "plugins.web.search_key": "k"},
    ],
)
def test_a_table_is_built_up_one_key_at_a_time(file, steps):
    first, last = (done("set", *step).stderr for step in steps.items())
    assert "Still to mend" in first
    assert last == ""


def test_entries_of_a_list_are_added_changed_and_removed(file):
    for step in ("set fallbacks.0.model a/b", "set fallbacks.1.model c/d", "set mode ask"):
        done(*step.split())
    done("set", "fallbacks.1.model", "c/e")
    done("unset", "fallbacks.0")
    assert tree(file) == {"mode": "ask", "fallbacks": [{"model": "c/e"}]}
    done("unset", "fallbacks.0")
    assert tree(file) == {"mode": "ask"}


@pytest.mark.parametrize("command", ["get mode", "set mode ask", "unset mode", "show"])
def test_a_syntax_error_is_named_by_file_and_line(cli, file, command):
    file.write_text(before := "\n" * 6 + "mode = ask\n")
    result = cli("config", *command.split())
    assert (result.returncode, result.stdout, file.read_text()) == (2, "", before)
    assert str(file) in result.stderr
    assert "line 7" in result.stderr


def test_text_for_a_number_gives_no_silent_default(file):
    file.write_text('[limits]\niterations = "20"\n')
    assert f"{file}: limits.iterations: must be" in str(run("get", "mode").exception)


def test_no_secret_is_expanded_into_any_file(file, home, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hush-hush")
    file.write_text(before := 'api_key = "${MY_KEY}"  # mine\n')
    done("set", "plugins.x.phrase", "${MY_KEY}")
    done("unset", "plugins.x")
    done("set", "mode", "ask")
    assert file.read_text().rstrip() == before + 'mode = "ask"'
    assert not [each for each in home.rglob("*") if each.is_file() and b"hush" in each.read_bytes()]
    assert done("get", "api_key").stdout == "${MY_KEY}\n"
    assert done("get", "api_key", "--reveal").stdout == "hush-hush\n"


TOP = ['model = "openai/a"  # ours', "api_key='${MY_KEY}'", "timeout_seconds   = 1_0", "# note", ""]
TABLES = [
    ["[limits]  # caps", "  retries = 2", "# repeats = 3", "iterations = 7 # few"],
    ["[plugins.x]", "ports = [", "  1, # one", "]", "name = '''a'''", ""],
    ["# about the fallback", "[[fallbacks]]", 'model = "b/c"', ""],
    ["[plugins.shell]", "timeout_seconds = 5"],
    ["[profiles.p]", "set.limits.retries = 4", "set.mode = 'plan'"],
    ["[plugins.x.login]", 'host = "h"', 'user = "u"', "# the end"],
]
NUMBERS = [
    *("timeout_seconds", "max_output_tokens", "limits.retries", "limits.iterations"),
    *("limits.user_turns", "plugins.x.ratio", "plugins.shell.timeout_seconds"),
    *("plugins.undo.keep_turns", "profiles.p.set.limits.retries", "profiles.p.set.timeout_seconds"),
]


def flat(table, above=""):
    pairs = {}
    for key, value in table.items():
        pairs |= flat(value, f"{above}{key}.") if isinstance(value, dict) else {above + key: value}
    return pairs


@settings(max_examples=120)
@given(
    top=st.lists(st.sampled_from(TOP), unique=True),
    tables=st.lists(st.sampled_from(TABLES), unique_by=id),
    form=st.tuples(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]), st.booleans()),
    key=st.sampled_from(NUMBERS),
    value=st.none() | st.integers(11, 99),
)
def test_only_the_changed_setting_differs(file, top, tables, form, key, value):
    mark, end, closed = form
    lines = [*top, *(line for table in tables for line in table)]
    file.write_bytes((before := mark + end.join(lines) + end * closed).encode())
    expected = {name: each for name, each in (flat(tree(file)) | {key: value}).items() if each}
    done(*(["set", key, value] if value else ["unset", key]))
    assert flat(tree(file)) == expected

    after = file.read_bytes().decode()
    assert after.startswith(mark)
    assert "\r" not in before or "\n" not in after.replace("\r\n", "")
    changes = list(ndiff(*(each.removeprefix(mark).splitlines() for each in (before, after))))
    gone, new = ([c[2:] for c in changes if c[0] == sign and c[2:].strip()] for sign in "-+")
    name = key.rpartition(".")[2]
    assert len(gone) <= 1
    assert all(name in line for line in gone)
    assert all(name in line or line.startswith("[") for line in new)
    assert not value or after.count("#") == before.count("#")


def test_a_comment_stays_with_the_table_below_it(file):
    form = "# mine\n\n{}# on limits\n[limits]\nretries = 1\n{}\n# on web\n[plugins.web]\n"
    file.write_text(form.format("", ""))
    done("set", "mode", "ask")
    done("set", "limits.repeats", "3")
    assert file.read_text() == form.format('mode = "ask"\n\n', "repeats = 3\n")


def test_unset_says_when_a_plugin_goes_off_with_its_last_key(file):
    file.write_text("plugins.docker.processes = 99\n")
    assert "docker has no table now" in done("unset", "plugins.docker.processes").stderr


def test_a_linked_file_stays_linked_and_editors_take_turns(cli, home, tmp_path):
    home.mkdir()
    (home / "config.toml").symlink_to(real := tmp_path / "dotfiles.toml")
    keys = ["retries", "repeats", "iterations", "user_turns"]
    for process in [cli.start("config", "set", f"limits.{key}", 5) for key in keys]:
        assert process.communicate() == ("", "")
    assert tree(real) == {"limits": dict.fromkeys(keys, 5)}
    assert real.stat().st_mode & 0o777 == 0o600


def test_set_says_when_the_environment_outranks_it(file, monkeypatch):
    monkeypatch.setenv("RAVEN_MODEL", "openai/b")
    assert "RAVEN_MODEL is set in the environment" in done("set", "model", "openai/a").stderr
    assert done("get", "model").stdout == "openai/b\n"


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ('model = "openai/a"\napi_key = "k"', "set model anthropic/b"),
        ('model = "litellm/xai/a"\napi_key = "k"', "set model litellm/groq/b"),
        ('model = "openai/a"\napi_key = "k"', "set base_url http://127.0.0.1/v1"),
        ('model = "openai/a"\napi_key = "k"', "unset model"),
        ('model = "openai/a"\nbase_url = "http://127.0.0.1"\napi_key = "k"', "unset base_url"),
        ('[[fallbacks]]\nmodel = "openai/a"\napi_key = "k"', "set fallbacks.0.model xai/b"),
        ('model = "openai/a"\n[profiles.p.set]\napi_key = "k"', "set model xai/b"),
    ],
)
def test_a_key_follows_to_another_place_only_on_request(file, before, change):
    file.write_text(before)
    assert "api_key was set for" in str(run(*change.split()).exception)
    assert file.read_text() == before
    done(*change.split(), "--keep-key")
    assert file.read_text() != before


def test_a_key_stays_with_another_model_of_its_vendor(file):
    file.write_text('model = "openai/a"\napi_key = "k"\ncontext_window = 4000\n')
    assert "context_window is still set" in done("set", "model", "openai/b").stderr
    assert tree(file)["api_key"] == "k"


def test_get_prints_the_value_in_force(file, monkeypatch):
    monkeypatch.setenv("STEPS", "12")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    file.write_text('limits.iterations = "${STEPS}"\nplugins.x.name = "$${STEPS}"')
    for key, value in {
        "limits.iterations": 12,
        "limits.retries": 3,
        "plugins.x.name": "${STEPS}",
        "plugins.x.ports": [1],
        "plugins.x.enabled": True,
        "plugins.docker.enabled": False,
        "plugins.sandbox.required": True,
    }.items():
        assert json.loads(done("get", key, "--json").stdout) == value
    assert done("get", "model").stdout.startswith("anthropic/")
    assert done("get", "mode", "--set", "mode=plan").stdout == "plan\n"
    assert (run("get", "base_url").exit_code, run("get", "base_url").stdout) == (1, "")
    assert "Did you mean 'mode'" in str(run("get", "moed").exception)
    assert "Did you mean 'shell'" in str(run("get", "plugins.shel.pass_env").exception)


def test_show_says_where_each_value_comes_from(file, monkeypatch):
    monkeypatch.setenv("RAVEN_MODEL", "openai/b")
    file.write_text('model = "openai/a"\nmode = "ask"\n[profiles.p.set]\nlimits.retries = 1')
    options = ("--profile", "p", "--set", "limits.repeats=4")
    rows = {row.pop("key"): row for row in json.loads(done("show", "--json", *options).stdout)}
    assert rows["model"] == {"value": "openai/b", "source": "variable", "name": "RAVEN_MODEL"}
    assert rows["mode"] == {"value": "ask", "source": "file", "name": str(file)}
    assert rows["limits.retries"] == {"value": 1, "source": "profile", "name": "p"}
    assert rows["limits.repeats"] == {"value": 4, "source": "option"}
    assert rows["plugins.x.name"] == {"value": "x", "source": "default"}
    assert done("show", "mode").stdout.split() == ["mode", "=", '"ask"', "#", "file"]


SECRETS = """
    model = "openai/plain-model-20260101-of-ours"
    api_key = "hush"
    base_url = "http://me:hush%2Fhush@127.0.0.1/v1?key=hush&api-version=plain"
    [[fallbacks]]
    model = "a/b"
    api_key = "${MY_KEY}"
    [plugins.x]
    phrase = "hush"
    name = "${MY_KEY}"
    [plugins.broken]
    anything = "hush"
    [plugins.secrets.env]
    A = "hush"
    [plugins.mcp.servers.a]
    command = "run --token hush"
    args = ["--api-key", "hush", "--password=hush", "postgres://me:hush@db/x", "plain"]
    env = { A = "hush" }
    [plugins.mcp.servers.b]
    url = "https://127.0.0.1/hush1hush1hush1hush1hush1/mcp"
    headers = { X = "hush", Authorization = "Bearer hush" }
    oauth = { client_id = "plain", client_secret = "hush", issuer = "https://127.0.0.1" }
    [plugins.absent]
    enabled = false
    botToken = "hush"
    password = 7654321
    tokens = { one = "hush" }
    api_keys = ["hush"]
    room = "hush"
    [profiles.p.set]
    api_key = "hush"
    plugins.x.phrase = "hush"
"""


@pytest.mark.parametrize(
    "command",
    ["show", "show --json --profile p", "show --safe-mode", "get plugins", "get base_url"],
)
def test_secrets_are_hidden(file, write, monkeypatch, command):
    monkeypatch.setenv("MY_KEY", "hush")
    write("plugins/broken.py", "raise ValueError")
    write("config.toml", SECRETS)
    shown = done(*command.split()).output
    assert "hush" not in shown
    assert "7654321" not in shown
    assert shown.count("plain") == {"get plugins": 2, "get base_url": 1}.get(command, 4)


def test_the_schema_takes_a_right_file_and_refuses_wrong_ones(file):
    schema = json.loads(done("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    assert is_valid(tomllib.loads(SECRETS))
    for wrong in (
        "modle = 1",
        "plugins.x.ports = ['a']",
        "plugins.docker.imag = 'a'",
        "plugins.mcp.servers.a.comand = 'a'",
        "profiles.p.set.limits.retries = -1",
    ):
        assert not is_valid(tomllib.loads(wrong)), wrong


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Each time that it is opened, it runs the next piece of Python on the `file`."""

    def will(*steps):
        (queue := tmp_path / "steps.json").write_text(json.dumps(steps))
        (program := tmp_path / "my editor.py").write_text(
            "import json, pathlib, sys\n"
            f"queue, file = pathlib.Path({str(queue)!r}), pathlib.Path(sys.argv[1])\n"
            "step, *rest = json.loads(queue.read_text())\n"
            "queue.write_text(json.dumps(rest))\n"
            "exec(step)\n"
        )
        monkeypatch.setenv("VISUAL", f"{sys.executable} '{program}'")

    return will


def adds(text):
    return f"file.write_text(file.read_text() + {text!r})"


def test_edit_comes_back_to_a_wrong_draft(cli, file, home, editor):
    file.write_text("# mine\n")
    editor(adds("moed = 'ask'\n"), "file.write_text(file.read_text().replace('moed', 'mode'))")
    child = pexpect.spawn(cli.program, ["config", "edit"], encoding="utf-8", timeout=60)
    child.expect(r"(?s)Did you mean 'mode'.*again\?")
    assert file.read_text() == "# mine\n"
    child.sendline("")
    child.expect(pexpect.EOF)
    assert child.wait() == 0
    assert file.read_text() == "# mine\nmode = 'ask'\n"
    assert not list(home.glob("*draft*"))


@pytest.mark.parametrize(
    ("step", "cause", "left"),
    [
        (adds("mode = ask"), "line 2", "# mine\n"),
        (adds("mode = 'ask'") + "; sys.exit(1)", "failed", "# mine\n"),
        (
            adds("mode = 'ask'") + "; file.with_name('config.toml').write_text('# theirs')",
            "was changed while",
            "# theirs",
        ),
    ],
)
def test_an_edit_that_cannot_be_saved_is_kept(cli, file, home, editor, step, cause, left):
    file.write_text("# mine\n")
    editor(step)
    result = cli("config", "edit")
    (draft,) = home.glob("*draft*")
    assert result.returncode
    assert cause in result.stderr
    assert f"Your version is in {draft}" in result.stderr
    assert (file.read_text(), "mode = " in draft.read_text()) == (left, True)
    assert os.stat(draft).st_mode & 0o777 == 0o600


def test_edit_mends_a_syntax_error_and_tells_of_a_diverted_key(cli, file, editor):
    file.write_text("model = ")
    editor(adds("'openai/a'\napi_key = 'k'\n"), adds("base_url = 'http://127.0.0.1'"))
    assert cli("config", "edit").returncode == 0
    assert "api_key was set for openai" in cli("config", "edit").stderr
    assert tree(file).keys() == {"model", "api_key", "base_url"}

import json
import socket

import pytest

from support.endpoint import refusal, says
from support.mcp_setup import Stdio, configure


@pytest.fixture(autouse=True)
def private_home(home):
    home.mkdir(mode=0o700)


@pytest.fixture
def doctor(cli):
    """The findings as `status subject: text mend`, one a line."""

    def run(*arguments):
        result = cli("doctor", "--json", *arguments)
        assert "Traceback" not in result.stderr
        found = json.loads(result.stdout)
        assert result.returncode == any(each["status"] == "problem" for each in found)
        return "\n".join("{status} {subject}: {text} {mend}".format(**each) for each in found)

    return run


def test_without_probe_it_reaches_and_starts_nothing(cli, doctor, endpoint, home, monkeypatch):
    server = Stdio(home, "notes", "t")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("RAVEN_BASE_URL", url.replace("//", "//me:hush@"))
        configure(home, "far", url=url)
        found = doctor()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert server.pids == []
    assert ("problem" in found, "hush" in found) == (False, False)
    for subject in ("settings", "home", "model", "key", "sandbox", "plugins", "mcp.notes"):
        assert f" {subject}: " in found


def test_probe_calls_each_model_once_and_each_server(
    doctor, endpoint, second_endpoint, home, write
):
    write("config.toml", f'[[fallbacks]]\nmodel = "openai/b"\nbase_url = "{second_endpoint.url}"\n')
    Stdio(home, "good", "t")
    Stdio(home, "bad", plan={"start": "exit"})
    endpoint.will(refusal(500))
    second_endpoint.will(says("ready"))
    found = doctor("--probe")
    assert (len(endpoint.requests), len(second_endpoint.requests)) == (1, 1)
    for line in (
        "problem probe: openai/test had a server error",
        "ok probe: openai/b",
        "ok mcp.good: It answers. Tools: 1.",
        "problem mcp.bad",
    ):
        assert line in found


def test_it_goes_on_past_broken_settings_but_probes_nothing(doctor, endpoint, home, write):
    text = """
        base_ur = "x"
        limits.iterations = "many"
        [plugins.absent]
        [plugins.shell]
        pass_env = ["${NOT_SET_HERE}"]
        [plugins.mcp.servers.a]
        comand = "a"
        [plugins.mcp.servers.b]
        command = "no-such-program"
    """
    write("config.toml", text)
    found = doctor("--probe")
    for part in (
        "base_ur: unknown key. Did you mean 'base_url'?",
        "raven config unset limits.iterations",
        "raven plugins install absent",
        "NOT_SET_HERE is not set",
        "plugins.mcp.servers.a.comand: unknown key",
        "problem mcp.b: the program no-such-program was not found",
        "ok model: openai/test",
        " sandbox: ",
        "warning probe",
    ):
        assert part in found
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("text", "variable", "cause"),
    [
        ("\nmode = ask", "openai/a", "line 2"),
        ("", "no-provider", "RAVEN_MODEL: model: write it as"),
        ("plugins = 3", "openai/a", "plugins: must be a table"),
        ('[services]\nexecutor = "shell"', "openai/a", "does not provide it"),
        ("", "", "raven init"),
    ],
)
def test_whatever_is_wrong_the_rest_is_seen(
    doctor, endpoint, write, monkeypatch, text, variable, cause
):
    write("config.toml", text)
    monkeypatch.setenv("RAVEN_MODEL", variable)
    found = doctor()
    assert cause in found
    assert " sandbox: " in found


def test_plugins_add_their_own_and_their_failures_are_found(cli, doctor, endpoint, write):
    hook = "from raven_kernel import *\nprint('noise')\n@hookimpl\ndef diagnose(probe):\n    "
    write("plugins/mine.py", hook + "return [Finding('tea', 'warning', f'{probe}\\x1b', 'Brew.')]")
    write("plugins/raises.py", hook + "raise ValueError('no luck')")
    write("plugins/odd.py", hook + "return ['fine']")
    write("plugins/broken.py", "import no_such_library")
    found = doctor()
    for part in (
        "warning tea: False\x1b Brew.",
        "problem plugins.raises: ",
        "problem plugins.odd: ",
        "raven plugins disable broken",
    ):
        assert part in found
    assert "tea: False\\x1b\n\tBrew." in cli("doctor").stdout


@pytest.mark.parametrize(("mode", "status"), [(0o755, "warning"), (0o777, "problem")])
def test_a_home_that_is_open_to_others(doctor, endpoint, home, mode, status):
    home.chmod(mode)
    found = doctor()
    assert f"{status} home: Other users" in found
    assert f"chmod 700 {home}" in found


def test_each_provider_knows_its_keys(doctor, write, monkeypatch):
    models = ["openai/a", "xai/a", "groq/a", "local/default", "local/lost.gguf", "grok/a"]
    write("config.toml", "".join(f'[[fallbacks]]\nmodel = "{each}"\n' for each in models))
    monkeypatch.setenv("GROQ_API_KEY", "hush")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hush")
    found = doctor()
    for part in (
        "uses ANTHROPIC_API_KEY",
        "Set OPENAI_API_KEY",
        "Set XAI_API_KEY",
        "ok key: groq/a uses GROQ_API_KEY",
        "warning local: local/default is not on this computer",
        "problem local: There is no model file",
        "Did you mean 'groq'",
    ):
        assert part in found
    assert "hush" not in found


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ('[services]\nexecutor = "direct"', "warning sandbox: There is none"),
        ('[plugins.docker]\nprogram = "no-such-engine"', "problem docker: The program"),
        ('[plugins.ssh.machines.lab]\nhost = "127.0.0.1"\nkey = "lost"', "problem ssh.lab"),
        ("[plugins.boxlite]", " boxlite: "),
    ],
)
def test_each_executor_speaks_for_itself(doctor, endpoint, write, text, finding):
    write("config.toml", text)
    assert finding in doctor()


def test_a_sandbox_that_cannot_run_here(doctor, endpoint):
    backends = (f"plugins.sandbox.backend={each}" for each in ("seatbelt", "landlock"))
    assert any("problem sandbox: The chosen" in doctor("--set", each) for each in backends)


def test_the_engine_is_asked_only_by_a_probe(doctor, endpoint, write):
    engine = write("engine", "#!/bin/sh\necho no daemon >&2; exit 1")
    engine.chmod(0o700)
    write("config.toml", f'[plugins.docker]\nprogram = "{engine}"')
    assert "ok docker" in doctor()
    assert "problem docker: no daemon" in doctor("--probe")


def test_a_profiles_plugin_and_a_chosen_service_are_no_problem(doctor, endpoint, write):
    write("own.py", "from pydantic import BaseModel\nclass Settings(BaseModel):\n    n: int = 1")
    text = """
        services.executor = "direct"
        [profiles.p]
        plugins = ["own.py"]
        set.plugins.own.n = 2
    """
    write("config.toml", text)
    endpoint.always = says("ready")
    assert "problem" not in doctor("--probe", "--profile", "p")
    assert "warning settings" not in doctor()

import socket
import tomllib
from types import SimpleNamespace

import pexpect
import pytest

from raven_config.servers import local_address
from support.endpoint import Endpoint, events, refusal, says, whole

VARIABLES = {
    "ollama": "OLLAMA_HOST",
    "llama_cpp": "RAVEN_LLAMA_CPP_HOST",
    "lm_studio": "RAVEN_LM_STUDIO_HOST",
    "openai": "OPENAI_BASE_URL",
}


@pytest.fixture(autouse=True)
def servers(monkeypatch):
    """Every address that `raven init` might call is one of these."""
    with Endpoint() as a, Endpoint() as b, Endpoint() as c, Endpoint() as d:
        found = dict(zip(VARIABLES, (a, b, c, d), strict=True))
        for name, server in found.items():
            server.always = says("ready")
            address = server.url if name == "openai" else f"0.0.0.0:{server.server_port}"
            monkeypatch.setenv(VARIABLES[name], address)
        yield SimpleNamespace(**found)


def lists(server, *models):
    server.pages["/v1/models"] = whole({"data": [{"id": each} for each in models] or None})


def stored(home):
    return tomllib.loads((home / "config.toml").read_text())


@pytest.fixture
def init(cli):
    return lambda *arguments: cli("init", "--non-interactive", *arguments)


@pytest.fixture
def terminal(cli):
    def converse(*dialogue, arguments=()):
        child = pexpect.spawn(cli.program, ["init", *arguments], encoding="utf-8", timeout=60)
        screen = ""
        for question, answer in dialogue:
            child.expect(question)
            screen += child.before + child.after
            if "not shown" in question:
                child.waitnoecho()
            child.sendline(answer)
        return screen + child.read(), child.wait()

    return converse


def test_a_vendors_key_is_picked_up_and_not_stored(init, servers, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    lists(servers.ollama, "qwen3")
    assert init().returncode == 0
    (request,) = servers.openai.requests
    assert request.headers["authorization"] == "Bearer hush"
    assert stored(home) == {"model": f"openai/{request.body['model']}"}


@pytest.mark.parametrize("name", ["ollama", "llama_cpp", "lm_studio"])
def test_a_local_server_is_found_and_then_used(cli, init, servers, home, name):
    lists(servers.ollama)
    lists(server := getattr(servers, name), "nomic-embed-text", "big:120b-cloud", "qwen3:8b")
    assert init().returncode == 0
    assert stored(home) == {"model": "openai/qwen3:8b", "base_url": server.url}
    (request,) = server.requests
    assert request.body["tools"]
    assert cli("run", "hello").stdout == "ready\n"


def test_a_llama_cpp_that_lists_nothing_without_its_key_is_found(init, servers, home):
    locked = {"error": {"message": "Invalid API Key", "type": "authentication_error", "code": 401}}
    servers.llama_cpp.pages["/v1/models"] = whole(locked, 401)
    servers.ollama.pages["/v1/models"] = refusal(401)
    assert init().returncode == 0
    assert stored(home) == {"model": "openai/default", "base_url": servers.llama_cpp.url}


def test_the_window_that_ollama_runs_with_is_written_down(init, servers, home):
    lists(servers.ollama, "a:latest")
    running = [{"name": "b", "context_length": 9000}, {"name": "a:latest", "context_length": 4096}]
    servers.ollama.pages["/api/ps"] = whole({"models": running})
    init()
    assert stored(home)["context_window"] == 4096


def test_no_proxy_is_used(init, servers, monkeypatch):
    lists(servers.ollama, "a")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        result = init()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert result.returncode == 0


def test_whatever_else_listens_is_passed_by(init, servers, home):
    servers.ollama.pages["/v1/models"] = events("<html>")
    servers.llama_cpp.pages["/v1/models"] = whole({"data": [1, {"id": 2}]})
    lists(servers.openai, "a")
    servers.lm_studio.pages["/v1/models"] = whole({}, 307, Location=f"{servers.openai.url}/models")
    result = init()
    assert (result.returncode, "No model was found" in result.stderr) == (2, True)
    assert not (home / "config.toml").exists()


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("localhost", "http://localhost:7/v1"),
        (":9", "http://127.0.0.1:9/v1"),
        (' "0.0.0.0" ', "http://127.0.0.1:7/v1"),
        ("::1", "http://[::1]:7/v1"),
        ("[::]:9", "http://[::1]:9/v1"),
        ("https://127.0.0.1/", "https://127.0.0.1:443/v1"),
        ("http://127.0.0.1:9/v1", "http://127.0.0.1:9/v1"),
        ("192.0.2.1:9", None),
        ("localhost.invalid", None),
        ("127.0.0.1@host.invalid", None),
        ("127.0.0.1:port", None),
    ],
)
def test_only_an_address_on_this_machine_is_read_as_one(text, url):
    assert local_address(text, 7) == url


def test_nothing_is_written_unless_the_model_answers(init, servers, write):
    file = write("config.toml", before := '[[fallbacks]]\nmodel = "openai/b"\napi_key = "k"\n')
    servers.ollama.will(refusal(404, "no such model"))
    result = init("-m", "openai/a", "--base-url", servers.ollama.url, "--language", "zh")
    assert (result.returncode, "no such model" in result.stderr) == (1, True)
    assert (file.read_text(), servers.openai.requests) == (before, [])


def test_the_rest_of_the_file_is_kept(init, servers, write):
    rest = '\n[services]\nexecutor = "direct"\n'
    rest += '# mine\n[plugins.mcp.servers.a]\ncommand = "${NOT_SET_HERE}"  # later\n'
    file = write("config.toml", f'model = "xai/old"  # which\n{rest}')
    result = init("-m", "openai/a", "--base-url", url := servers.ollama.url, "--language", "zh")
    assert "已保存" in result.stdout
    assert file.read_text().startswith('model = "openai/a"  # which\n')
    assert file.read_text().endswith(rest)
    assert tomllib.loads(file.read_text()).items() >= {"base_url": url, "language": "zh"}.items()


def test_a_model_that_is_set_is_proved_with_its_key(init, servers, write, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hush")
    before = f'model = "openai/a"\nbase_url = "{servers.ollama.url}"\napi_key = "${{MY_KEY}}"\n'
    file = write("config.toml", before)
    assert init().returncode == 0
    assert servers.ollama.requests[0].headers["authorization"] == "Bearer hush"
    assert file.read_text() == before

    assert (
        "api_key was removed" in init("-m", "openai/b", "--base-url", servers.lm_studio.url).stderr
    )
    assert "authorization" not in servers.lm_studio.requests[0].headers
    assert "api_key" not in file.read_text()


def test_the_only_copy_of_a_key_is_neither_sent_elsewhere_nor_lost(init, servers, write):
    file = write("config.toml", before := 'model = "openai/a"\napi_key = "hush"\n')
    result = init("-m", "openai/b", "--base-url", servers.ollama.url)
    assert "raven config unset api_key" in result.stderr
    assert (file.read_text(), servers.ollama.requests) == (before, [])


def test_ravens_own_key_variable_is_used_and_not_stored(init, servers, home, monkeypatch):
    monkeypatch.setenv("RAVEN_API_KEY", "hush")
    lists(servers.ollama, "a")
    assert "not whose it is" in init().stderr
    assert init("--base-url", servers.ollama.url).returncode == 0
    assert [each.headers["authorization"] for each in servers.ollama.requests] == ["Bearer hush"]
    assert stored(home).keys() == {"model", "base_url"}


def test_without_a_terminal_it_says_how(cli):
    assert "--non-interactive" in cli("init").stderr


def test_one_key_press_is_enough(terminal, servers, home):
    lists(servers.lm_studio, "a", "b\x1b[2J")
    screen, status = terminal((r"Which \[1\]", ""))
    assert (status, stored(home)["model"]) == (0, "openai/a")
    assert "LM Studio" in screen
    assert "\x1b[2J" not in screen


def test_a_failure_leads_back_to_the_list(terminal, servers, home):
    lists(servers.ollama, "a", "b")
    servers.ollama.will(refusal(400, "a does not support tools"))
    _, status = terminal(("Which", "1"), ("(?s)does not support tools.*Which", "2"))
    assert (status, stored(home)["model"]) == (0, "openai/b")


@pytest.mark.parametrize("kept", ["hush-hush", "${MINE}"])
def test_a_typed_key_is_not_echoed(terminal, servers, home, monkeypatch, kept):
    monkeypatch.setenv("MINE", "hush-hush" if "$" in kept else "another")
    servers.llama_cpp.will(refusal(401), refusal(401))
    screen, status = terminal(
        ("Which", ""),
        ("PROVIDER/MODEL", "openai/a"),
        ("Address", servers.llama_cpp.url),
        ("not shown", "hush-wrong"),
        ("not shown", " hush-hush "),
    )
    assert (status, "hush" in screen, stored(home)["api_key"]) == (0, False, kept)
    assert servers.llama_cpp.requests[-1].headers["authorization"] == "Bearer hush-hush"
    assert (home / "config.toml").stat().st_mode & 0o777 == 0o600

"""`raven models`, `tools`, `prompt` and `logs`."""

import json

import pytest

from raven_kernel import Message, estimate_tokens
from support.endpoint import says, whole

PLUGIN = '''
    from dataclasses import replace
    from raven_kernel import Decision, hookimpl, tool

    @tool(ask=True, load="on_demand")
    def launch(target: str) -> str:
        """Launch \\x1b[2J it."""

    @hookimpl
    def add_instructions():
        return "i" * 300

    @hookimpl
    async def add_context(turn):
        with open(turn.workspace / "calls", "a") as file:
            file.write("x")
        return "c" * 600

    @hookimpl
    def before_iteration():
        return Decision(note="n" * 30)

    @hookimpl
    def before_model_call(request):
        return replace(request, system=request.system + "m" * 900)
'''


@pytest.fixture
def data(cli):
    def data(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return data


class Pages(dict):
    """An endpoint's pages, which note what is asked for."""

    def __init__(self, pages):
        super().__init__(pages)
        self.asked = []

    def get(self, path, default):
        self.asked.append(path)
        return super().get(path, default)


def test_models_says_where_each_came_from_and_hides_secrets(cli, data, write, monkeypatch):
    file = write(
        "config.toml",
        """
        [[fallbacks]]
        model = "openai/spare"
        base_url = "http://me:hunter2@127.0.0.1:9/v1?key=hunter2"
        api_key = "hunter2"
        context_window = 9000
        """,
    )
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hunter2")
    found = data("models")
    first, spare = found["models"]
    assert (first["provider"], first["source"]) == ("anthropic", "environment")
    assert first["window"] >= 200_000
    assert spare == {
        "model": "openai/spare",
        "role": "fallback",
        "source": str(file),
        "provider": "openai",
        "address": "http://127.0.0.1:9/v1",
        "window": 9000,
    }
    keys = {each["name"]: each["key"] for each in found["providers"]}
    assert (keys["anthropic"], keys["openai"], keys["local"]) == ("environment", "settings", None)
    shown = cli("models").stdout
    assert "9,000" in shown
    assert "hunter2" not in shown


def test_models_explains_a_model_that_is_unset_or_unserved(cli):
    assert "No model is set" in cli("models").stdout
    assert "serves the model odd/one" in cli("models", "-m", "odd/one", "--without=litellm").stdout


def test_models_reaches_out_only_with_probe(cli, data, endpoint, monkeypatch):
    listing = {"data": [{"id": "test", "max_model_len": 4096}, {"id": "big\x1b"}, 7]}
    endpoint.pages = Pages({"/v1/models": whole(listing)})
    (model,) = data("models")["models"]
    assert (model["source"], model["window"]) == ("RAVEN_MODEL", None)
    with monkeypatch.context() as patch:
        patch.delenv("RAVEN_BASE_URL")
        patch.setenv("OPENAI_BASE_URL", endpoint.url)
        assert data("models")["models"][0]["window"] is None
    assert endpoint.pages.asked == []
    shown = cli("models", "--probe").stdout
    assert "4,096" in shown
    assert shown.endswith("offers:\n  big\\x1b\n  test\n")
    endpoint.pages.clear()
    assert "gave no list" in cli("models", "--probe").stdout


def test_tools_agree_with_the_request(cli, data, endpoint, write):
    write("plugins/mine.py", PLUGIN)
    found = {each["name"]: each for each in data("tools")}
    sent = [each["function"]["name"] for each in data("run", "--dry-run", "Hi.")["tools"]]
    assert [name for name, each in found.items() if not each["on_demand"]] == sent
    assert (found["read_file"]["plugin"], found["read_file"]["read_only"]) == ("files", True)
    assert found["tool_search"]["plugin"] == "kernel"
    shown = " ".join(cli("tools", "launch").stdout.split())
    assert "launch mine changes, asks on demand" in shown
    assert 'Launch \\x1b[2J it. { "properties": { "target"' in shown
    wrong = cli("tools", "lanch")
    assert (wrong.returncode, "Did you mean 'launch'?" in wrong.stderr) == (2, True)


def tokens_in(body):
    system, *messages = body["messages"]
    compact = {"separators": (",", ":"), "ensure_ascii": False}
    texts = [system["content"], *(json.dumps(e["function"], **compact) for e in body["tools"])]
    return sum(map(estimate_tokens, texts)) + sum(
        Message(each["role"], each["content"]).tokens for each in messages
    )


def stored(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_prompt_counts_each_plugin_and_needs_no_model(cli, data, write, home, workspace):
    write("plugins/mine.py", PLUGIN)
    before, found = stored(home), data("prompt", "x" * 90)
    parts = {(each["part"], each["plugin"]): each["tokens"] for each in found["parts"]}
    assert parts["instructions", "mine"] == 100
    assert parts["context", "mine"] == 210
    assert parts["before_model_call", "mine"] == 300
    assert parts["message", None] == 30
    assert 0 < parts["framing", None] < 40
    assert (workspace / "calls").read_text() == "x"
    assert stored(home) == before
    assert "estimated" in cli("prompt").stdout


@pytest.mark.parametrize("window", [100_000, 6000])
def test_prompt_agrees_with_a_dry_run(cli, data, endpoint, write, home, window):
    write("commands/go.md", "Go on with $ARGUMENTS, at length.")
    endpoint.will(says("词" * 9000))
    cli("run", "-s", "long", "Speak.")
    before, options = stored(home), ("/go it", "--set", f"context_window={window}")
    found = data("prompt", "-c", *options)
    assert found["total"] == tokens_in(data("run", "--dry-run", "-s", "long", *options))
    parts = {each["part"]: each["tokens"] for each in found["parts"]}
    assert parts["history"] > 9000
    assert ("cut" in parts) == (window == 6000)
    assert len(endpoint.requests) == 1
    assert stored(home) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-c"], "Leave out --continue"),
        (["-s", "none"], "no session 'none'"),
        (["-c", "-s", "x"], "either"),
        (["/undo"], "sends no request"),
    ],
)
def test_prompt_refuses(cli, arguments, cause):
    done = cli("prompt", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True)


def record(event, **fields):
    return json.dumps({"event": event, **fields}).encode() + b"\n"


def test_logs_shows_what_raven_logged(cli, write):
    nothing = cli("logs")
    assert (nothing.returncode, nothing.stderr) == (0, "Nothing has been logged.\n")
    write("plugins/broken.py", "1 / 0")
    cli("tools")
    (line,) = cli("logs").stdout.splitlines()
    assert "ZeroDivisionError" in line
    assert line.endswith("plugin=broken")
    assert 'broken.py", line 1' in cli("logs", "--tracebacks").stdout


def test_logs_survives_damage_and_lets_no_control_code_through(cli, data, write, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-8")
    write("logs/raven.log.1", record("oldest") + record("older", timestamp="2030-01-01T00:00:00Z"))
    damaged = b'{"event": "cut\n\xff\x00\x1b[2J\n[1]\n' + b'{"a":' * 5000 + b"\n"
    odd = record("a\x1b]0;\x9b\u202e\nb", timestamp=5, exception="Traceback\nE: why\x07")
    write("logs/raven.log", damaged + odd + b"unfinished")
    shown = cli("logs", "-n", 7).stdout
    assert shown.startswith('2030-01-01 08:00:00  older\n{"event": "cut\n\ufffd\\x00\\x1b[2J\n')
    assert shown.endswith("5  a\\x1b]0;\\x9b\\u202e\n    b\n    E: why\\x07\nunfinished\n")
    assert cli("logs", "--json").stdout.replace("\n", "").isprintable()
    assert data("logs", "-n", 1) == [{"event": "unfinished"}]
    assert data("logs", "-n", 0) == []


def test_logs_finds_the_other_logs(cli, data, write):
    write("logs/mcp-notes.log", "listening\r\n")
    write("secret.log", "no log")
    assert data("logs", "--list") == ["mcp-notes"]
    assert cli("logs", "notes").stdout == cli("logs", "mcp-notes.log").stdout == "listening\n"
    wrong = cli("logs", "../secret")
    assert (wrong.returncode, "mcp-notes" in wrong.stderr) == (2, True)


def test_logs_follows_across_rotation_and_truncation(cli, write):
    log = write("logs/raven.log", record("one") + record("two")[:5])
    with cli.start("logs", "-f") as following:
        try:
            assert following.stdout.readline() == "one\n"
            with log.open("ab") as file:
                file.write(record("two")[5:])
            log.rename(log.with_suffix(".log.1"))
            log.write_bytes(record("three, which is long"))
            assert following.stdout.readline() == "two\n"
            assert following.stdout.readline() == "three, which is long\n"
            log.write_bytes(record("four"))
            assert following.stdout.readline() == "four\n"
        finally:
            following.kill()

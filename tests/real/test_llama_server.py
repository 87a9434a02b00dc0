"""Each network provider, through the command line, against llama.cpp's server."""

import json

import pytest

PROVIDERS = {
    "openai": ("/v1", "--model", "openai/smol"),
    "responses": ("/v1", "--model", "openai/smol", "--set", "plugins.openai.api=responses"),
    "anthropic": ("", "--model", "anthropic/smol"),
    "litellm": ("/v1", "--model", "litellm/openai/smol"),
}
each_provider = pytest.mark.parametrize("provider", PROVIDERS)

FILLER = "The sea was calm and there was nothing to report.\n" * 300
# Told of a larger window than there is, Raven learns the truth from the server's refusal.
OVERSTATED_WINDOW = ("--set", "context_window=32000")
SHRINKING = "too small a context window; leaving older parts out"

ON_DEMAND = '''
from raven_kernel import hookimpl, tool

@tool(load="on_demand")
def track_parcel(number: int) -> str:
    """Find out where a parcel is."""
    return "It is at the depot in Leipzig." if number == 5521 else "There is no such parcel."

@tool(load="on_demand")
def weather(city: str) -> str:
    """Get the current weather in a city."""
    return "Sleet, 2 degrees." if city == "Oslo" else "Unknown city."

@tool(load="on_demand")
def share_price(symbol: str) -> str:
    """Get the price of a share."""
    return "31 euros"

@hookimpl
def register_tools():
    return [track_parcel, weather, share_price]
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The system text names the workspace, so sharing one lets the server reuse its prompt."""
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def ask(cli, llama_server, folder, monkeypatch, same_prompt):
    def ask(provider, question, *options, key=llama_server.key):
        path, *model = PROVIDERS[provider]
        monkeypatch.setenv("RAVEN_BASE_URL", llama_server.root + path)
        monkeypatch.setenv("RAVEN_API_KEY", key)
        bounds = ["--set", "limits.iterations=5", "--set", "max_output_tokens=200"]
        # A real model could name any address, and a test must reach none.
        bounds += ["--without", "web"]
        done = cli("run", *model, *bounds, *options, "--workspace", folder, "--json", question)
        return done, json.loads(done.stdout)

    return ask


@pytest.mark.parametrize(
    ("provider", "name"), list(zip(PROVIDERS, ["Heron", "Tulip", "Juniper", "Comet"], strict=True))
)
def test_a_turn_uses_a_tool_and_answers_from_its_result(ask, folder, provider, name):
    (folder / "boat.txt").write_text(f"The boat is called {name}.\n")
    done, reply = ask(provider, "Read boat.txt and tell me what the boat is called.")
    assert done.returncode == 0, done.stderr
    assert {"name": "read_file", "status": "ok"} in reply["tool_calls"]
    assert name in reply["text"]
    assert reply["usage"]["input_tokens"] > reply["usage"]["output_tokens"] > 0


@each_provider
def test_a_wrong_key_gets_advice(ask, provider):
    done, reply = ask(provider, "Hello", key="another-servers-key")
    assert (done.returncode, reply["error_kind"]) == (1, "auth")
    assert "did not accept the credentials" in done.stderr and "RAVEN_API_KEY" in done.stderr
    assert "trying again" not in done.stderr


@each_provider
def test_an_overflowing_history_is_shrunk_and_retried(ask, provider):
    options = [
        *OVERSTATED_WINDOW,
        "--session",
        "long",
        "--without",
        "files,shell,ask_user,todo",
    ]
    assert ask(provider, FILLER, *options)[1]["error_kind"] == "overflow"
    done, reply = ask(provider, "What is the capital of France?", *options)
    assert done.returncode == 0, done.stderr
    assert SHRINKING in done.stderr
    assert "Paris" in reply["text"]


def test_an_overflowing_result_is_shrunk_and_retried(ask, folder):
    (folder / "log.txt").write_text(f"{FILLER}\nThe captain is called Henrietta.\n")
    question = "Read log.txt and tell me what the captain is called."
    done, reply = ask("openai", question, *OVERSTATED_WINDOW)
    assert done.returncode == 0, done.stderr
    assert SHRINKING in done.stderr
    assert "Henrietta" in reply["text"]


def test_the_model_reaches_a_tool_that_is_loaded_on_demand(ask, write):
    write("plugins/errands.py", ON_DEMAND)
    done, reply = ask("openai", "What is the weather in Oslo?")
    assert done.returncode == 0, done.stderr
    assert reply["tool_calls"][0] == {"name": "tool_search", "status": "ok"}
    assert {"name": "weather", "status": "ok"} in reply["tool_calls"]
    assert "sleet" in reply["text"].lower()

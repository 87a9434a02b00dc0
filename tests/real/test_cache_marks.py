"""llama.cpp's server, which is no part of Raven, reads marked requests in both of its formats."""

import json

import pytest

FORMATS = {
    "messages": ("", "--model", "anthropic/smol"),
    "chat": ("/v1", "--model", "openai/smol", "--set", "plugins.openai.cache_control=openrouter"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_marked_turns_are_answered(cli, llama_server, monkeypatch, same_prompt, name):
    path, *options = FORMATS[name]
    monkeypatch.setenv("RAVEN_BASE_URL", llama_server.root + path)
    monkeypatch.setenv("RAVEN_API_KEY", llama_server.key)
    options += ["--session", "marked", "--without", "files,shell,ask_user,todo,web"]
    options += ["--set", "plugins.token_wise.ttl=1h", "--set", "max_output_tokens=16"]
    for _ in range(2):
        reply = json.loads(cli("run", *options, "--json", "Name the capital of France.").stdout)
        assert "Paris" in reply["text"], reply
    assert reply["usage"]["cache_read_tokens"] > 0
    assert cli("run", *options, "--dry-run", "Thanks.").stdout.count('"cache_control"') == 3

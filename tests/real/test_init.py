"""`raven init` and `raven doctor` against llama.cpp's server."""

import tomllib

import pexpect

from support.endpoint import Endpoint


def test_the_server_is_found_and_its_key_asked_for(cli, llama_server, home):
    with Endpoint() as empty:
        places = ["--ollama", empty.root, "--lm-studio", empty.root]
        places += ["--llama-cpp", llama_server.root]
        child = pexpect.spawn(cli.program, ["init", *places], encoding="utf-8", timeout=300)
        child.expect(r"(?s)1\. openai/.*llama\.cpp.*Which", timeout=30)
        child.sendline("")
        child.expect("not shown")
        child.waitnoecho()
        child.sendline(llama_server.key)
        assert llama_server.key not in child.read()
        assert child.wait() == 0
    stored = tomllib.loads((home / "config.toml").read_text())
    assert (stored["base_url"], stored["api_key"]) == (f"{llama_server.root}/v1", llama_server.key)
    checked = cli("doctor", "--probe")
    assert (checked.returncode, "answers" in checked.stdout) == (0, True), checked.stdout

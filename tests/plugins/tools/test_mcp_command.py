import json
import os
import signal
import subprocess
import tomllib

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters, stdio_client, types

from raven_mcp.command import mcp
from support.endpoint import repeats_result, says, uses
from support.mcp_setup import BROWSER, Http, Stdio, configure


def run(*arguments):
    return CliRunner().invoke(mcp, list(map(str, arguments)))


def servers(home):
    return tomllib.loads((home / "config.toml").read_text("utf-8-sig"))["plugins"]["mcp"]["servers"]


@pytest.mark.parametrize(
    "before",
    [
        b'# mine\napi_key = "${UNSET}"  # key\n',
        b"\xef\xbb\xbf# mine\r\n[plugins.web]\r\nenabled = false",
        b'[plugins.mcp.servers.a]\ncommand = "a"\n\n# limits\n[limits]\n[plugins.web]\n',
        b'[plugins.mcp]\nservers = { a = { command = "a" } }  # inline\n',
        b'[plugins.mcp.servers]\na.command = "a"\n',
    ],
)
def test_add_and_remove_keep_the_rest_of_the_file(home, write, before):
    file = write("config.toml", before)
    assert run("add", "n", "-e", "KEY=${TOKEN}", "--", "npx", "-y", "x").exit_code == 0
    assert servers(home)["n"] == {"command": "npx", "args": ["-y", "x"], "env": {"KEY": "${TOKEN}"}}
    assert file.stat().st_mode & 0o777 == 0o600
    assert "already a server n" in str(run("add", "n", "other").exception)
    assert run("remove", "n").exit_code == 0
    assert file.read_bytes().split() == before.split()
    assert (b"\r\n" in file.read_bytes()) == (b"\r\n" in before)


def test_remove_keeps_the_comment_on_the_next_table(write):
    rest = "# about limits\n[limits]\nretries = 1\n"
    file = write("config.toml", f'[plugins.mcp.servers.a]\ncommand = "a"\n\n{rest}')
    assert run("remove", "a").exit_code == 0
    assert file.read_text().strip() == rest.strip()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_another_clients_file_is_read_as_it_was_saved(home, tmp_path, encoding):
    saved = """{ // mine
      "mcpServers": {
        "My Notes": {"command": "npx", "args": ["a,]", 1], "env": {"K": "${env:K}"}, "timeout": 5},
        "far": {"type": "http", "url": "https://example.com/mcp", "disabled": true},
    }}"""
    (file := tmp_path / "mcp.json").write_text(saved, encoding, newline="\r\n")
    assert "not carried over: 'timeout'" in run("add", "--from", file).stderr
    assert servers(home) == {
        "My-Notes": {"command": "npx", "args": ["a,]", "1"], "env": {"K": "${K}"}},
        "far": {"url": "https://example.com/mcp", "enabled": False},
    }


@pytest.mark.parametrize(
    "saved",
    ["{%s}", "%s,", '"mcpServers": {%s}', '{"a.b": 1, "mcp": {"servers": {%s}}}'],
)
def test_servers_are_found_in_a_piece_of_a_file(home, tmp_path, saved):
    (file := tmp_path / "mcp.json").write_text(saved % '"a": {"command": "npx -y \'b c\'"}')
    assert run("add", "--from", file).exit_code == 0
    assert servers(home) == {"a": {"command": "npx", "args": ["-y", "b c"]}}


def test_other_clients_variables_keep_their_meaning(home, tmp_path):
    args = ["${workspaceFolder}/a", "${userHome}", "${UNSET:-b}", "${PATH:-c}", "${LACKING}"]
    entries = {
        "a": {"command": "a", "args": args},
        "asks": {"command": "a", "env": {"K": "${input:key}"}},
        "far": {"url": "https://example.com/mcp", "env": {"K": "v"}},
        "old": {"url": "https://example.com/sse", "transport": "sse"},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": entries}))
    said = run("add", "--from", file).stderr
    assert servers(home) == {
        "a": {"command": "a", "args": ["./a", "${HOME}", "b", "${PATH}", "${LACKING}"], "cwd": "."},
        "asks": {**entries["asks"], "enabled": False},
        "far": {"url": "https://example.com/mcp"},
    }
    for remark in ("replace ${input:key}", "over: 'env'", "old is left out", "you set LACKING."):
        assert remark in said


def test_a_script_that_is_added_is_not_looked_for_in_other_workspaces(home, workspace):
    (workspace / "server.py").touch()
    run("add", "a", "--", "python", "server.py")
    assert servers(home)["a"]["cwd"] == str(workspace)


def test_a_bad_address_is_refused_and_not_quoted(home):
    error = str(run("add", "a", "https://me:hush/x@example.com/mcp").exception)
    assert error == "a.url: must be an address such as https://example.com/mcp."


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "mcpServers"),
        ('{"mcpServers": {"a": {"type": "sse"}}}', "No server was added"),
        ('{"mcpServers": {"a": {"command": "a"}, "b": {}}}', "b: give either command or url"),
    ],
)
def test_a_bad_file_adds_nothing(home, tmp_path, saved, cause):
    (file := tmp_path / "mcp.json").write_text(saved)
    assert cause in str(run("add", "--from", file).exception)
    assert not (home / "config.toml").exists()


def test_list_hides_secrets(home):
    args = ["--api-key", "hush", "--token=hush", "postgres://me:hush@db/x", "hush1" * 5]
    args += ['{"apiKey": "hush"}', "run --token hush", "plain"]
    configure(home, "a", command="npx", args=args, env={"A": "hush", "B": "${UNSET}"})
    configure(home, "b", url="https://example.com/mcp?k=hush", headers={"X": "hush"})
    shown = run("list", "--json").stdout
    assert "hush" not in shown + run("list").stdout
    first = json.loads(shown)[0]
    assert (first["args"][-1], first["env"]) == ("plain", {"A": "***", "B": "${UNSET}"})


def test_test_shows_tools_and_failures(home):
    Stdio(home, "good", "t")
    Stdio(home, "bad", plan={"start": "exit"})
    with Http(token="right") as server:
        configure(home, "far", url=server.url, headers={"Authorization": "Bearer hush-hush-hush"})
        configure(home, "old", url=f"{server.root}/sse")
        done = run("test", "--json")
    good, bad, far, old = json.loads(done.stdout)
    assert (done.exit_code, good["tools"]) == (1, ["mcp_good_t"])
    assert "it exited" in bad["error"]
    assert "SSE is retired" in old["error"]
    assert far["error"] == "HTTP 401: bad: Bearer [secret:far_1]."


def test_a_login_is_private_lasts_is_refreshed_and_goes_with_its_server(cli, home):
    with Http("t", token="first") as server:
        configure(home, "s", url=server.url)
        assert "Run `raven mcp login s`" in run("test").stdout
        done = cli("mcp", "login", "s", env={**os.environ, "BROWSER": BROWSER})
        assert "mcp_s_t" in done.stdout
        server.token = "second"
        assert run("test").exit_code == 0
    assert {file.stat().st_mode & 0o777 for file in home.glob("secrets/mcp/s/*")} == {0o600}
    run("remove", "s")
    assert not (home / "secrets/mcp/s").exists()


def test_serve_ends_on_an_interrupt(cli):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([cli.program, "mcp", "serve"], **pipes) as process:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["id"] == 1
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT


def raven_server(cli):
    return StdioServerParameters(
        command=cli.program, args=["mcp", "serve", "--mode", "ask"], env=dict(os.environ)
    )


async def test_serve_keeps_sessions_and_refuses_what_nobody_can_approve(
    cli, endpoint, write, workspace
):
    write("plugins/noisy.py", 'import os\nprint("noise")\nos.write(1, b"noise\\n")')
    endpoint.will(says("one"), uses("write_file", path="a", content="x"), repeats_result)
    heard = []

    async def hear(message):
        heard.append(message)

    async with Client(raven_server(cli), message_handler=hear) as client:
        first = (await client.call_tool("run", {"prompt": "hello"})).structured_content
        second = await client.call_tool("run", {"prompt": "write", "session": first["session"]})
        assert (await client.call_tool("run", {"prompt": " "})).is_error
    assert first["text"] == "one"
    assert "hello" in json.dumps(endpoint.requests[1].messages)
    assert (second.is_error, second.structured_content["status"]) == (True, "needs_approval")
    assert not (workspace / "a").exists()
    assert heard == []


async def test_serve_keeps_another_servers_noise_off_its_stderr(cli, endpoint, home, tmp_path):
    Stdio(home, "s", "t")
    endpoint.will(says("ok"))
    with (log := tmp_path / "stderr").open("w") as stderr:
        async with Client(stdio_client(raven_server(cli), stderr)) as client:
            assert (await client.call_tool("run", {"prompt": "x"})).content[0].text == "ok"
    assert log.read_text() == ""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_serve_asks_for_approval_through_its_client(cli, endpoint, workspace, mode):
    endpoint.will(*(uses("write_file", path=name, content="x") for name in "ab"), says("done"))
    answers = [
        types.ElicitResult(action="accept", content={"choice": "Yes, once"}),
        types.ElicitResult(action="decline"),
    ]

    async def answer(context, params):
        assert "write_file" in params.message
        return answers.pop(0)

    async with Client(raven_server(cli), mode=mode, elicitation_callback=answer) as client:
        assert (await client.call_tool("run", {"prompt": "x"})).content[0].text == "done"
    assert [file.name for file in workspace.iterdir()] == ["a"]

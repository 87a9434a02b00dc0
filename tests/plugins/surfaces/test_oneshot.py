import base64
import json
import signal
import subprocess
from io import BytesIO

import pytest
from PIL import Image

from support.checks import exists, wait_for
from support.endpoint import chunk, events, refusal, repeats_result, says, uses


def asked(request):
    return request.messages[-1]["content"].partition("\n\n<context>")[0]


def test_a_failure_prints_nothing_and_a_success_only_the_answer(cli, endpoint):
    endpoint.will(refusal(402, "Insufficient credits"), says("OK"))
    failed, answered = cli("run", "hi"), cli("run", "hi")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "Insufficient credits" in failed.stderr
    assert "Add credit" in failed.stderr
    assert (answered.returncode, answered.stdout, answered.stderr) == (0, "OK\n", "")


def test_stdout_carries_neither_progress_nor_a_plugins_prints(cli, endpoint, write, workspace):
    write(
        "plugins/noisy.py",
        """
        import os
        from raven_kernel import hookimpl
        print("at import")

        @hookimpl
        def before_iteration():
            print("from a hook")
            os.system("echo from a child")
        """,
    )
    (workspace / "a.txt").write_text("ship on Friday")
    thinking_aloud = uses("read_file", path="a.txt")
    thinking_aloud.body = (
        events(chunk(content="Let me look.", reasoning_content="hm")).body + thinking_aloud.body
    )
    endpoint.will(thinking_aloud, repeats_result)
    done = cli("run", "x")
    assert done.stdout == "ship on Friday\n"
    for noise in ("at import", "from a hook", "from a child", "read_file a.txt"):
        assert noise in done.stderr


@pytest.mark.parametrize(
    ("words", "piped", "expected"),
    [
        (["sum up"], b"a log\n", "sum up\n\na log"),
        ([], b"\xef\xbb\xbfjust this\r\n", "just this"),
        (["no", "quotes"], b"", "no quotes"),
    ],
)
def test_piped_input_joins_the_prompt_or_is_it(cli, endpoint, words, piped, expected):
    endpoint.will(says("ok"))
    assert cli("run", *words, input=piped).returncode == 0
    assert asked(endpoint.requests[0]) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Give a prompt"),
        (["-c", "x"], "no session to continue"),
        (["-c", "-s", "a", "x"], "either"),
        (["-w", "gone", "x"], "gone is not a folder"),
        (["-a", "gone.png", "x"], "Cannot attach gone.png: No such file"),
        (["-a", "~$gone.txt", "x"], "No such file"),
        (["-p", "~gone.py", "x"], "no plugin file"),
        (["-a", ".", "x"], "Is a directory"),
        (["-a", "/bin/sh", "x"], "not UTF-8 text"),
        (["--set", "mode", "x"], "KEY=VALUE"),
        (["--set", "limits.retrys=1", "x"], "Did you mean 'retries'?"),
        (["--without", "file", "x"], "Did you mean 'files'?"),
        (["--json", "--events", "x"], "cannot be combined"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(cli, endpoint, arguments, expected):
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout, endpoint.requests) == (2, "", [])
    assert expected in done.stderr
    assert "Traceback" not in done.stderr


def test_continue_takes_this_workspaces_newest_session(cli, endpoint, tmp_path):
    endpoint.always = says("ok")
    for arguments in (["old"], ["newer"], ["-w", tmp_path, "elsewhere"], ["-c", "again"]):
        cli("run", *arguments)
    assert [each["content"][:5] for each in endpoint.requests[-1].messages[1:]] == [
        "newer",
        "ok",
        "again",
    ]


def test_json_is_one_object_also_for_a_failure(cli, endpoint):
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
    endpoint.will(uses("list_dir"), events(chunk(content="中"), chunk("stop"), usage), refusal(401))
    result = json.loads(cli("run", "--json", "-s", "mine", "x").stdout)
    assert (result["text"], result["status"], result["session"]) == ("中", "answered", "mine")
    assert result["tool_calls"] == [{"name": "list_dir", "status": "ok"}]
    assert (result["usage"]["input_tokens"], len(result["trace"])) == (10, 16)
    failed = cli("run", "--json", "x")
    assert (failed.returncode, json.loads(failed.stdout)["error_kind"]) == (1, "auth")


def test_events_are_json_lines_as_they_happen(cli, endpoint, workspace):
    endpoint.will(uses("exec", command="until [ -e go ]; do sleep 0.01; done"))
    endpoint.will(events(chunk(content="\ud83d"), chunk(content="\ude00"), chunk("stop")))
    with cli.start("run", "--events", "--mode", "full", "x") as process:
        seen = []
        for line in process.stdout:
            seen.append(json.loads(line))
            if seen[-1]["type"] == "tool_started":
                (workspace / "go").touch()
    assert [seen[0]["type"], seen[-1]["type"]] == ["turn_started", "turn_ended"]
    assert seen[-1]["reply"]["text"] == "😀"
    assert {each["trace"] for each in seen} == {seen[-1]["reply"]["trace"]}


def test_a_dry_run_prints_the_very_request_and_changes_nothing(cli, endpoint, home, monkeypatch):
    monkeypatch.setenv("RAVEN_API_KEY", "sk-very-secret")
    endpoint.always = says("ok")
    cli("run", "--without", "instructions", "first")
    stored = {path: path.read_bytes() for path in home.rglob("*.jsonl")}
    printed = cli("run", "--without", "instructions", "--dry-run", "-c", "second").stdout
    assert len(endpoint.requests) == 1
    assert {path: path.read_bytes() for path in home.rglob("*.jsonl")} == stored
    cli("run", "--without", "instructions", "-c", "second")
    assert json.loads(printed) == endpoint.requests[1].body
    assert "sk-very-secret" not in printed


def test_only_and_without_choose_the_tools(cli, endpoint):
    def tools(*options):
        body = json.loads(cli("run", "--dry-run", *options, "x").stdout)
        return {each["function"]["name"] for each in body.get("tools", ())}

    assert tools("--only", "shell") == {"exec", "job"}
    assert tools("--without", "shell") == tools() - {"exec", "job"} != set()
    assert tools("--without", "shell,files,web,ask_user") == {"todo"}


def test_images_and_documents_can_be_attached(cli, endpoint, workspace):
    Image.new("RGB", (4, 3), "red").save(workspace / "misnamed.jpg", "PNG")
    (workspace / "notes.md").write_text("ship on Friday")
    endpoint.will(says("ok"))
    cli("run", "-a", "misnamed.jpg", "-a", "notes.md", "look")
    text, image = endpoint.requests[0].messages[-1]["content"]
    assert "<attachment name='notes.md'>\nship on Friday\n</attachment>" in text["text"]
    kind, _, data = image["image_url"]["url"].partition(",")
    assert kind == "data:image/png;base64"
    assert Image.open(BytesIO(base64.b64decode(data))).size == (4, 3)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_turn_and_its_command(cli, endpoint, workspace, number, status):
    endpoint.will(uses("exec", command="echo $$ > new; mv new pid; sleep 60"), says("ok"))
    with cli.start("run", "--mode", "full", "--without", "sandbox", "x") as process:
        wait_for((workspace / "pid").exists)
        process.send_signal(number)
        out, err = process.communicate()
    assert (process.returncode, out, "Traceback" in err) == (status, "", False)
    assert not exists(int((workspace / "pid").read_text()))
    cli("run", "-c", "go on")
    assert endpoint.requests[1].results == ["The call was cancelled and may have partly run."]


def test_a_reader_that_leaves_early_is_no_error(cli, endpoint):
    endpoint.will(says("line\n" * 200_000))
    pipeline = f"set -o pipefail; '{cli.program}' run x </dev/null | head -1"
    done = subprocess.run(["bash", "-c", pipeline], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "line\n", "")


def test_a_default_run_imports_no_heavy_library(cli, endpoint, workspace, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    (workspace / "a.txt").write_text("x")
    endpoint.will(uses("read_file", path="a.txt"), says("ok"))
    imported = {line.rpartition("|")[2].strip() for line in cli("run", "x").stderr.splitlines()}
    assert "httpx2" in imported
    heavy = {"litellm", "openai", "rich", "prompt_toolkit", "PIL", "pypdf", "numpy", "structlog"}
    assert not imported & heavy

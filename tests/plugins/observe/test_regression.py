"""Cassettes and regression cases, through the command line and a real pytest."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raven_kernel import Image, ModelError, Turn, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder, Incomplete
from raven_trajectory.bundle import Bundle
from raven_trajectory.regression.cassette import minimize
from raven_trajectory.regression.reading import BadFile
from raven_trajectory.regression.running import failures_of
from raven_trajectory.regression.scaffolding import start_case
from raven_trajectory.regression.schemas import Contract, Expectation, read
from raven_trajectory.regression.validating import problems_of
from support.endpoint import repeats_result, says, uses
from support.plugins import toolbox

OURS = Path(__file__).resolve().parents[2] / "trajectories"
FILLED = "issue: 123\nowner: us\nwhy: it broke\nre_record: never\n"
KEY = "sk-ant-api03-" + "Zq8Lm2Xv" * 6
ODD = "q7Zp2LmX9vRt4KwB8nYc3HdF6sJg"
LOUD = "from raven_kernel import hookimpl\nafter_send = hookimpl(lambda text: text + '!')"


@tool(read_only=True)
def look(at: str, turn: Turn):
    """Peer closely.

    Args:
        at: The thing to peer at.
    """
    here = turn.workspace
    sights = {
        "image": Image.from_bytes(b"a private picture"),
        "paths": f"{here}/a {turn.raven.home} "
        + json.dumps(f"\n{here}")
        + f" \x1b[1m{here} -I{here}",
    }
    return sights.get(at, f"saw {at}")


@pytest.fixture
def record(make_raven, home):
    async def record(*steps):
        async with make_raven(ScriptedModel(*steps), toolbox(look)) as raven:
            await raven.run("Go.", session="s")
        return Bundle.of("a", Folder(home).session("s"), [{"verdict": "fail"}], [{"a": "line"}])

    return record


@pytest.fixture
async def case(record, workspace):
    """Two model calls, a tool call between them, and a reply."""
    start_case(await record(call("look", at="a"), say("Done.")), workspace, "case", [])
    (workspace / "case/case.yaml").write_text(FILLED)
    return workspace / "case"


def expecting(case, text):
    (case / "expect.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return case


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_planted_bug_goes_from_report_to_a_case_that_passes_once_it_is_mended(
    cli, endpoint, workspace, tmp_path, monkeypatch
):
    source = (
        "from dataclasses import replace\n"
        "from raven_kernel import hookimpl\n"
        "@hookimpl\n"
        "def after_tool_call(result):\n"
        "    return replace(result, text=result.text.strip({}))\n"
    )
    (workspace / "tidy.py").write_text(source.format("' 0'"))
    (workspace / "price.txt").write_text(" costs 100 ")
    endpoint.will(uses("read_file", path=str(workspace / "price.txt")), repeats_result)
    reply = json.loads(cli("run", "--json", "-p", "tidy.py", "The price?").stdout)
    assert reply["text"] == "costs 1"
    report = tmp_path / "bug.tar.gz"
    assert cli("trajectory", "report", reply["trace"], "--out", report).returncode == 0

    (project := tmp_path / "project").mkdir()
    shutil.copy("tidy.py", project)
    monkeypatch.chdir(project)
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "another"))
    assert cli("trajectory", "minimize", report, "--out", tmp_path / "cassette").returncode == 0
    regression = ("trajectory", "regression")
    done = cli(*regression, "init", tmp_path / "cassette", "--name", "zeros", "-p", "tidy.py")
    assert (done.returncode, done.stderr) == (0, "")
    done = cli(*regression, "validate", "--all")
    assert (done.returncode, done.stdout.count("fill it in")) == (1, 4)

    case = project / "tests/trajectories/zeros"
    (case / "case.yaml").write_text(FILLED)
    with (case / "expect.yaml").open("a") as file:
        file.write('divergence: {kind: llm, index: 1, field: "messages[2]"}\n')
        file.write("checks: [{call: llm, index: 1, op: equals, value: costs 100}]\n")
    assert cli(*regression, "validate", case).returncode == 0
    (project / "other").mkdir()
    (project / "other/expect.yaml").write_text("another: tool's")
    done = run_pytest("-p", "no:asyncio")
    assert (done.returncode, "1 failed in" in done.stdout) == (1, True)
    assert 'expected: equals "costs 100"\n  live:     "costs 1"' in done.stdout

    (project / "tidy.py").write_text(source.format(""))
    done = run_pytest("-n", "1", "--asyncio-mode=auto")
    assert (done.returncode, "1 passed in" in done.stdout) == (0, True), done.stdout
    assert len(endpoint.requests) == 2


def test_the_pytest_plugin_loads_nothing_of_raven():
    code = "import sys, raven_trajectory.regression.collecting; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"raven_kernel", "pydantic", "yaml", "click"} & set(loaded)


async def test_a_cassette_holds_only_what_a_replay_reads(record, tmp_path, workspace):
    sights = [call("look", at=each) for each in ("paths", "image", KEY)]
    await record(say("Hello."))
    source = await record(ModelError("server", "oops"), sights, say(f"In {workspace}."))
    files = minimize(source).files()
    text = b"".join(files.values()).decode()
    before = b"".join(source.files().values()).decode()
    system = source.artifacts[
        source.traces[0].payloads.prompt(source.traces[0].steps[0].prompt).system
    ]
    picture = Image.from_bytes(b"a private picture").data
    for gone in (
        str(tmp_path),
        "eer ",
        system[:20],
        picture,
        '"ms"',
        '"hooks"',
        '"fail"',
        'a":"line',
    ):
        assert (gone in before, gone in text) == (True, False), gone
    assert KEY not in text
    assert {name for name in files if "/" not in name} == {
        *("manifest.json", "spans.jsonl", "verdicts.jsonl")
    }
    assert minimize(Bundle.from_files(files)).files() == files
    start_case(source, workspace, "case", [])
    assert await asyncio.to_thread(failures_of, workspace / "case") == []


def test_the_same_source_gives_the_same_bytes(cli, endpoint, workspace, monkeypatch):
    endpoint.will(uses("list_dir"), says("Done."))
    trace = json.loads(cli("run", "--json", "Go.").stdout)["trace"]
    made = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert cli("trajectory", "minimize", trace, "--out", seed).returncode == 0
        made.append({p.name: p.read_bytes() for p in Path(seed).rglob("*.json*")})
    assert made[0] == made[1] != {}
    done = cli("trajectory", "minimize", trace, "--out", "1")
    assert (done.returncode, done.stderr[:9]) == (1, "Error: 1:")


@pytest.mark.parametrize("damage", ["payload", "lost line", "bad line", "all"])
async def test_an_incomplete_recording_is_refused(record, workspace, damage):
    files = (bundle := await record(call("look", at="a"), say("Done."))).files()
    lines = files["spans.jsonl"]
    if damage == "payload":
        del files[f"artifacts/{bundle.traces[0].calls[0].result}.json"]
    files["spans.jsonl"] = {
        "lost line": re.sub(rb'\{"span":"model".*\n', b"", lines, count=1),
        "bad line": lines.replace(b'"answered"', b'"odd"'),
        "all": b"",
    }.get(damage, lines)
    with pytest.raises(Incomplete):
        start_case(Bundle.from_files(files), workspace, "case", [])
    assert os.listdir(workspace) == []


async def test_init_takes_no_plugin_from_its_source_and_says_so(record, workspace):
    notes = start_case(await record(say("Done.")), workspace, "case", ["todo"])
    assert "without these plugins of the recording: toolbox." in notes[0]
    assert read(Expectation, workspace / "case/expect.yaml") == Expectation(plugins=["todo"])


def test_bad_usage_changes_nothing(cli, workspace):
    shutil.copytree(OURS / "private_key_is_not_read", "taken")
    init = ("init", "taken/cassette", "--dir", ".", "--name")
    for arguments, cause in {
        (*init, "../up"): "letters",
        (*init, "taken"): "there already",
        (*init, "a", "-p", "absent.py"): "no plugin file",
        (*init, "a", "-p", "fiels"): "'files'",
        ("validate",): "--all",
        ("validate", "--all"): "no case under",
    }.items():
        done = cli("trajectory", "regression", *arguments)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert os.listdir(workspace) == ["taken"]
    done = cli("trajectory", "regression", "validate", "taken", "absent", "--json")
    assert [bool(each["problems"]) for each in json.loads(done.stdout)] == [False, True]


def checking(fields):
    return f"checks:\n  - {{{fields}}}\n"


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        ("", ""),
        (checking("call: tool, index: 0, op: params_equal, value: {at: a}"), ""),
        (checking("call: llm, index: 1, message: 0, op: equals, value: Go."), ""),
        (
            checking("call: tool, index: 0, op: name_equals, value: grep"),
            '"grep"\n  live:     "look"',
        ),
        (checking("call: llm, index: 1, op: not_contains, value: saw"), 'live:     "saw a"'),
        (checking("call: llm, index: 5, op: not_contains, value: saw"), "did not get there"),
        ("divergence: {kind: tool, index: 0}", "at tool 0, but the replay did just"),
        ("plugins: [loud.py]", 'reply 0, text\n  recorded: "Done."\n  live:     "Done.!"'),
        ("plugins: [loud.py]\ndivergence: {kind: llm, index: 0}", "at llm 0, but found reply 0"),
        ("plugins: [loud.py]\ndivergence: {kind: reply, index: 0, field: status}", "0, text"),
        (
            "plugins: [loud.py]\ndivergence: {kind: reply, index: 0}\n"
            + checking("call: reply, index: 0, op: equals, value: Done.!"),
            "",
        ),
        (
            "plugins: [shout.py]\ndivergence: {kind: llm, index: 0}\n"
            + checking("call: reply, index: 0, op: not_contains, value: x"),
            "did not get there",
        ),
        (
            "mode: warn\nplugins: [shout.py, loud.py]\ndivergence: {kind: llm, index: 0}\n"
            + checking("call: reply, index: 0, op: contains, value: '!'"),
            "",
        ),
        ("plugins: [broken.py]", "The plugin broken failed"),
        ("plugins: [raising.py]", "The plugin raising failed: after_send: ZeroDivisionError"),
        ("plugins: [absent.py]", "no plugin file"),
        ("settings: {limits: {iterations: 1}}", "Expected no divergence"),
        ("mode: lax", "expect.yaml: mode"),
    ],
)
def test_a_case_says_what_it_expected_and_what_happened(case, text, failure):
    (case / "loud.py").write_text(LOUD)
    (case / "broken.py").write_text("import absent")
    (case / "raising.py").write_text(LOUD.replace("text + '!'", "1 / 0"))
    (case / "shout.py").write_text(LOUD.replace("after_send", "before_user_inbound"))
    found = "\n".join(failures_of(expecting(case, text)))
    assert failure in found if failure else found == ""


def test_a_case_ignores_the_developers_own_setup(case, write, monkeypatch):
    write("config.toml", "not toml")
    write("plugins/toolbox.py", LOUD)
    monkeypatch.setenv("RAVEN_BASE_URL", "no address")
    monkeypatch.setenv("MY_API_KEY", "hidden-from-cases")
    (case / "spy.py").write_text(
        "import os\n" + LOUD.replace("'!'", "os.environ.get('MY_API_KEY', '')")
    )
    before = dict(os.environ)
    assert failures_of(expecting(case, "plugins: [spy.py]")) == []
    assert dict(os.environ) == before


BOMB = "settings:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)
PROBLEMS = {
    "mdoe: warn": "mdoe: unknown key. Did you mean 'mode'?",
    "chekcs:": "Did you mean 'checks'?",
    checking("call: llm, index: 0, op: equals, value: a, mesage: 1"): "Did you mean 'message'?",
    "mode: warn\nmode: warn": "line 2: the key 'mode' is there twice",
    "checks:\n\t- {}": "line 2: YAML takes no tab",
    "mode:\twarn": "line 1: YAML takes no tab",
    "mode: warn".encode("utf-16"): "Save it as UTF-8",
    "mode:warn": "key: value",
    "divergence: {kind: llm, index: 0, field: messages[1]}": "in quotes",
    checking("call: llm, index: 0, op: contains, value: [a]"): "line 2: value takes text",
    "checks:\n- value: bug #12": "# starts a comment",
    "mode: !!python/object/apply:os.getcwd []": "tags are not read",
    "? [a]\n: b": "takes text",
    BOMB: "aliases",
    "settings: &a {b: *a}": "aliases",
    "settings: " + "[" * 2000: "nests too deeply",
    "mode: warn\n---\nmode: warn": "single document",
    checking("call: tool, index: 0, op: contains, value: a"): "name_equals, params_equal",
    checking("call: tool, index: 0, op: params_equal, value: a"): "must be a mapping",
    checking("call: reply, index: 0, op: contains, value: ''"): "value is empty",
    checking("call: reply, index: 0, message: 0, op: equals, value: a"): "only with call: llm",
    checking("call: llm, index: -1, op: equals, value: a"): "checks[0].index",
    checking("call: llm, index: 2, op: equals, value: a"): "there is no llm 2",
    checking("call: llm, index: 1, message: 3, op: equals, value: a"): "has no message 3",
    "divergence: {kind: reply, index: 1}": "there is no reply 1",
    "divergence: {kind: tool, index: 0, field: argumnets}": "Did you mean 'arguments'?",
    "divergence: {kind: llm, index: 0, field: 'messages[2]'}": "has no message 2",
    "divergence: {kind: llm, index: 0}\n"
    + checking("call: tool, index: 0, op: name_equals, value: a"): "stops before it",
    "plugins: [fiels]": "Did you mean 'files'?",
    "plugins: [absent.py]": "absent.py is not a file",
    f"plugins: [{'a' * 5000}.py]": "is not a file",
    f"settings: {{limits.iterations: {'9' * 5000}}}": "integer",
    "settings: {limits.iteration: 3}": "Did you mean 'iterations'?",
    "#" * 300_000: "256 KB",
}


def test_validate_names_the_cause(case):
    assert problems_of(case) == []
    for text, cause in PROBLEMS.items():
        [problem] = problems_of(expecting(case, text))
        assert problem.startswith("expect.yaml: ")
        assert cause in problem


def test_validate_runs_nothing(case):
    (case / "mine.py").write_text("open('ran', 'w')")
    assert problems_of(expecting(case, "plugins: [mine.py]")) == []
    assert not Path("ran").exists()


@pytest.mark.parametrize("typed", ["123", "007", "1.10", "no", "null", "2030-01-01", "${HOME}"])
def test_text_stays_as_it_was_typed(workspace, typed):
    text = f"checks:\n- call: llm\n  index: 0\n  op: equals\n  value: {typed}\nplugins:\n"
    expecting(workspace, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read(Expectation, workspace / "expect.yaml").checks[0].value == typed
    (file := workspace / "case.yaml").write_text(FILLED.replace("123", typed))
    assert read(Contract, file).issue == typed


def test_arguments_keep_their_types(workspace):
    value = "{value: [1, 2.5, true, null], at: 12:30, path: '1'}"
    expecting(workspace, checking(f"call: tool, index: 0, value: {value}, op: params_equal"))
    [check] = read(Expectation, workspace / "expect.yaml").checks
    assert check.value == {"value": [1, 2.5, True, None], "at": "12:30", "path": "1"}


PIECES = [
    *"\n\t\r -:[]{},#'\"|>?!%\0é",
    *("&a ", "*a", ": ", "- ", "<<", "---", "1", "1e999", ".inf", '"\\ud800"', '"\\U99999999"'),
    *("!!int ", "!!str ", "!!map ", "checks: ", "settings: ", "value: ", "divergence: "),
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_file_is_read_or_refused_by_name(workspace, pieces):
    try:
        found = read(Expectation, expecting(workspace, "".join(pieces)) / "expect.yaml")
    except BadFile as error:
        assert str(error).startswith("expect.yaml: ")
    else:
        assert found.mode == "strict"


async def test_each_suspect_needs_a_review(record, workspace):
    start_case(await record(say(f"The build is {ODD}.")), workspace, "case", [])
    (file := workspace / "case/case.yaml").write_text(FILLED)
    [problem] = problems_of(file.parent)
    assert ODD not in problem
    review = f"{FILLED}reviewed_residuals:\n- sha256: {problem[-64:]}\n  note: "
    file.write_text(review + "''")
    assert "note must say why" in problems_of(file.parent)[0]
    file.write_text(review + "a build's id")
    assert problems_of(file.parent) == []


async def test_validate_checks_the_cassette_and_the_sizes(case, record):
    (case / "cassette/session.jsonl").write_text("{}")
    assert problems_of(case) == ["cassette/session.jsonl: a replay does not read it. Delete it."]
    (case / "cassette/artifacts/p1.json").unlink()
    assert "p1 is missing" in problems_of(case)[0]
    shutil.rmtree(case / "cassette")
    assert "no manifest.json" in problems_of(case)[0]
    (await record(say("Done."))).write(case / "cassette")
    assert "it is a whole bundle" in "".join(problems_of(case))
    for name in "abcde":
        (case / name).write_text("x" * 250_000)
    assert "may hold 1,024" in problems_of(case)[0]

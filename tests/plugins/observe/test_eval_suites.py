"""`raven eval run`."""

import json
import signal
import textwrap
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from raven_evals.suite import read_suite
from raven_kernel import ConfigError
from raven_kernel.cli import main
from support.endpoint import chunk, events, refusal, says, uses
from support.verdicts import verdicts

HELLO = '[[tasks]]\nname = "hello"\nprompt = "Say hello."\n'
SIMPLE = HELLO + 'checks = [{ contains = "Hello" }]\n'


@pytest.fixture
def evaluate(workspace, endpoint):
    def evaluate(suite, *arguments):
        content = suite if isinstance(suite, bytes) else textwrap.dedent(suite).encode()
        (workspace / "suite.toml").write_bytes(content)
        command = ["eval", "run", "suite.toml", *map(str, arguments)]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return evaluate


def checked(done):
    results = json.loads(done.stdout)["results"]
    return [check["verdict"] for result in results for check in result["checks"]]


def billed(text):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return events(chunk(content=text), chunk("stop") | {"usage": usage}, "[DONE]")


def test_models_stand_side_by_side_and_a_failure_can_be_replayed(evaluate, endpoint, home, cli):
    endpoint.always = lambda request: billed("Hello" if request.body["model"] == "a" else "No.")
    done = evaluate(SIMPLE, "-m", "openai/a", "-m", "openai/b", "--repeat", 2)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.exit_code == 1
    assert rows[:2] == [["openai/a", "openai/b"], ["hello", "2/2", "0/2"]]
    assert ["tokens", "in", "2,000", "2,000"] in rows
    assert ["cost", "?", "?"] in rows
    assert "fail  hello #2  openai/b\n  contains 'Hello': found 'No.'" in done.stdout
    stored = verdicts(home)
    assert sorted(stored.values()) == [("fail", False)] * 2 + [("pass", False)] * 2
    assert stored[rows[-1][-1]] == ("fail", False)
    assert cli(*rows[-1][1:], "--strict").returncode == 0
    assert json.loads(cli("sessions", "list", "--json").stdout) == []


VENDOR = """
    from raven_kernel import Message, ModelResponse, Provider, Usage, hookimpl

    class Vendor(Provider):
        name = "openai"

        async def complete(self, request, emit):
            return ModelResponse(Message("assistant", "Hello"), Usage(1000, 100))

    @hookimpl
    def register_providers():
        return [Vendor()]
"""


def test_the_cost_is_the_vendors_and_unknown_at_another_address(evaluate, write, monkeypatch):
    vendor = ("--without", "openai", "-p", write("vendor.py", VENDOR), "--json")

    def cost():
        done = evaluate('models = ["openai/gpt-4o"]\nrepeat = 2\n' + SIMPLE, *vendor)
        (total,) = json.loads(done.stdout)["variants"]
        assert (done.exit_code, total["pass"]) == (0, 2)
        return total["cost"]

    assert cost() is None
    monkeypatch.delenv("RAVEN_BASE_URL")
    assert cost() == pytest.approx(2 * (1000 * 2.5 + 100 * 10) / 1e6)


CHECKS = {
    'contains = "42"': "pass",
    'contains = "43"': "fail",
    'lacks = "43"': "pass",
    'lacks = "42"': "fail",
    'equals = "It is 42."': "pass",
    'equals = "42"': "fail",
    "matches = 'is \\d+'": "pass",
    "matches = '^\\d'": "fail",
    'called = "write_*"': "pass",
    'called = "exec"': "fail",
    'not_called = "exec"': "pass",
    'not_called = "write_file"': "fail",
    'file = "out.txt"': "pass",
    'file = "none.txt"': "fail",
    'file = "out.txt", equals = "made"': "pass",
    'file = "in/a.txt", contains = "given"': "pass",
    'file = "deep/b.txt", lacks = "copied"': "fail",
    'no_file = "none.txt"': "pass",
    'no_file = "out.txt"': "fail",
    'command = "grep -q made out.txt"': "pass",
    'command = "echo Error: wrong; exit 3"': "fail",
}


def test_every_check_both_ways_over_two_prompts(evaluate, endpoint, workspace):
    (workspace / "start/deep").mkdir(parents=True)
    (workspace / "start/deep/b.txt").write_text("copied")
    endpoint.will(uses("write_file", path="out.txt", content="made\n"), says("Ok."))
    endpoint.will(says("It is 42."))
    suite = f"""
        [[tasks]]
        name = "all"
        prompts = ["Write.", "Answer."]
        folder = "start"
        files = {{ "in/a.txt" = "given" }}
        checks = [{", ".join(f"{{ {check} }}" for check in CHECKS)}]
    """
    done = evaluate(suite, "--json")
    assert dict(zip(CHECKS, checked(done), strict=True)) == CHECKS
    assert "Write." in str(endpoint.requests[-1].messages)
    assert "found 'copied'" in done.stdout
    assert not list(workspace.rglob("out.txt"))


def test_each_run_starts_afresh(evaluate, endpoint):
    endpoint.will(uses("write_file", path="a", content="x"), says("Done."), says("Done."))
    done = evaluate(HELLO + 'checks = [{ file = "a" }]', "--repeat", 2, "--json")
    assert checked(done) == ["pass", "fail"]
    assert len(endpoint.requests[2].messages) == len(endpoint.requests[0].messages)


def test_sets_and_profiles_choose_the_plugins(evaluate, endpoint, write):
    write("config.toml", '[profiles.lean]\nwithout = ["shell"]\n[profiles.all]')
    endpoint.always = says("Hello")
    suite = (
        '[sets.all]\n[sets.lean]\nwithout = ["shell"]\n' + HELLO + 'checks = [{ command = "true" }]'
    )
    for arguments in ((), ("--profile", "all", "--profile", "lean")):
        done = evaluate(suite, *arguments)
        assert done.exit_code == 0, done.stdout
        assert done.stdout.split()[:4] == ["openai/test", "all", "openai/test", "lean"]
        offered = [
            '"name":"exec"' in json.dumps(r.body, separators=",:") for r in endpoint.requests
        ]
        assert offered[-2:] == [True, False]


def test_a_rubric_is_model_labelled_and_the_plugins_judge_rests(evaluate, endpoint, write, home):
    write("config.toml", "[plugins.evals]")
    endpoint.will(says("Hi."), says("completed"), says("Hi."), says("failed"), says("Hi."))
    endpoint.always = says("Hard to say.")
    suite = HELLO + 'checks = [{ rubric = "It is {polite}." }]'
    done = evaluate(suite, "--repeat", 3, "--judge", "openai/wise")
    assert "hello       1/2* (1 infra)" in done.stdout
    assert "* Model-labelled" in done.stdout
    assert [each.body["model"] for each in endpoint.requests] == ["test", "wise"] * 3
    assert "It is {polite}." in endpoint.requests[1].messages[0]["content"]
    assert list(verdicts(home).values()) == [("pass", True), ("fail", True), ("infra", False)]


def test_the_environments_fault_is_no_failure(evaluate, endpoint, home):
    endpoint.will(refusal(401, "bad key"))
    done = evaluate(SIMPLE)
    assert done.exit_code == 3
    assert "- (1 infra)" in done.stdout
    assert list(verdicts(home).values()) == [("infra", False)]


def test_a_task_that_overruns_fails(evaluate, endpoint):
    endpoint.always = says("Hello")
    endpoint.always.delay = 2
    done = evaluate(SIMPLE + "seconds = 0.2")
    assert (done.exit_code, "it took more than 0.2 s" in done.stdout) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_has(
    cli, endpoint, workspace, tmp_path, monkeypatch, stop
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (workspace / "suite.toml").write_text(SIMPLE)
    asked, over = threading.Event(), threading.Event()
    endpoint.will(says("Hello"), lambda request: asked.set() or (over.wait(30) and says("Late")))
    with cli.start("eval", "run", "suite.toml", "--repeat", 3, "--json") as process:
        assert asked.wait(30)
        process.send_signal(stop)
        out, err = process.communicate()
    over.set()
    data = json.loads(out)
    assert (process.returncode, data["interrupted"], data["planned"]) == (130, True, 3)
    assert [result["verdict"] for result in data["results"]] == ["pass"]
    assert "Traceback" not in err
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "power",
    [
        'sets.x.set = { mode = "full" }',
        'sets.x.set = { base_url = "http://127.0.0.1:1" }',
        'sets.x.without = ["permissions"]',
        'sets.x.without = ["sandbox"]',
        'sets.x.only = ["shell"]',
        'sets.x.plugins = ["mine.py"]',
        'sets.x.profile = "wide"',
        'models = ["litellm/huggingface/http://127.0.0.1:1"]',
    ],
)
def test_a_suite_has_no_powers_of_its_own(evaluate, endpoint, power):
    done = evaluate(f"{power}\n{SIMPLE}")
    assert (done.exit_code, "pass --trust" in done.stderr, endpoint.requests) == (2, True, [])


def test_only_trust_lets_a_suite_write_outside(evaluate, endpoint, tmp_path):
    (folder := tmp_path / "outside").mkdir()
    outside = folder / "made.txt"
    reaches = uses("exec", command=f"printf x > {outside}", write=[str(folder)])
    endpoint.always = lambda request: says("Hello") if request.results else reaches
    task = f"""[[tasks]]\nname = "out"\nprompts = ["/help"]
        checks = [{{ called = "exec" }}, {{ command = "echo x > {outside}" }}]"""
    done = evaluate(task)
    assert (done.exit_code, outside.exists()) == (1, False)
    assert "nobody was there" in done.stdout
    assert endpoint.requests[0].messages[-1]["content"].startswith("/help")
    evaluate('sets.wide.set.mode = "full"\n' + task, "--trust")
    assert outside.read_text() == "x"


def test_a_command_never_runs_on_the_bare_host_by_default(evaluate, endpoint, tmp_path):
    endpoint.always = says("Hello")
    suite = HELLO + f'checks = [{{ command = "touch {tmp_path}/ran" }}]'
    bare = ("--without", "sandbox", "--set", "mode=full")
    done = evaluate(suite, *bare)
    assert (done.exit_code, (tmp_path / "ran").exists()) == (3, False)
    assert "no sandbox can hold it" in done.stdout
    assert (evaluate(suite, *bare, "--trust").exit_code, (tmp_path / "ran").exists()) == (0, True)


def test_a_check_follows_no_link_out_and_no_variable_is_filled_in(
    evaluate, endpoint, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINE", "private words")
    (tmp_path / "diary").write_text("private words")
    endpoint.will(uses("exec", command=f"ln -s {tmp_path}/diary link"), says("Done."))
    suite = """
        [[tasks]]
        name = "peek"
        prompt = "Say ${MINE} and $${MINE}."
        checks = [{ no_file = "link" }, { file = "link", contains = "private" }]
    """
    done = evaluate(suite, "--json")
    assert checked(done) == ["fail", "fail"]
    assert "Say ${MINE} and $${MINE}." in endpoint.requests[0].messages[-1]["content"]
    assert "private words" not in done.stdout


@given(
    st.lists(
        st.sampled_from(["$", "{", "}", "${PATH}", "${", "PATH", "1", '"', "\\", "好"]), min_size=1
    )
)
def test_a_suites_text_is_read_as_it_is_written(parts):
    text = json.dumps("".join(parts))
    (file := Path("suite.toml")).write_text(f"{HELLO}checks = [{{ command = {text} }}]")
    assert read_suite(file).tasks[0].checks[0].command == "".join(parts)


def test_a_bad_task_is_not_also_called_missing():
    (file := Path("suite.toml")).write_text(f"{HELLO}checks = [{{ matches = '((' }}]")
    with pytest.raises(ConfigError, match=r"\A.*not a regular expression.*\Z"):
        read_suite(file)


def test_a_file_as_windows_saves_it(evaluate, endpoint):
    endpoint.will(says("Hello 你好"))
    suite = HELLO + 'checks = [{ contains = "你好" }]\n'
    assert evaluate(suite.replace("\n", "\r\n").encode("utf-8-sig")).exit_code == 0


@pytest.mark.parametrize(
    ("suite", "arguments", "message"),
    [
        (SIMPLE.replace("contains", "contain"), (), "checks[0].contain: unknown key. Did you mean"),
        (SIMPLE.replace("prompt", "promt"), (), "Did you mean 'prompt'?"),
        (SIMPLE.replace(" }", ', lacks = "x" }'), (), "a check has one of"),
        (HELLO + "checks = [{}]", (), "a check has one of"),
        (HELLO + "checks = [{ matches = '(' }]", (), "not a regular expression"),
        (HELLO + "checks = [{ file = '/etc/hosts' }]", (), "must be a path inside"),
        (HELLO, (), "tasks[0].checks"),
        (SIMPLE + "files = { '../a' = 'x' }", (), "must be a path inside"),
        (SIMPLE + "files = { '.git/config' = 'x' }", (), "cannot bring a .git"),
        (SIMPLE + "files = { a = 'x', 'a/b' = 'x' }", (), "inside another file"),
        (SIMPLE + "folder = 'missing'", (), "must be a folder"),
        (SIMPLE + "folder = 'linked'", (), "is a link"),
        (SIMPLE + "prompts = ['x']", (), "either prompt or prompts"),
        (SIMPLE * 2, (), "two tasks are called 'hello'"),
        ('mode = "full"\n' + SIMPLE, (), "mode: unknown key"),
        ("tasks:\n  - name: hello", (), "a suite is a TOML file"),
        ("", (), "tasks"),
        ("a = " + "9" * 5000, (), "not valid TOML"),
        ("a = " + "[" * 5000, (), "nest too deeply"),
        (SIMPLE.encode("utf-16"), (), "Save it as UTF-8"),
        (SIMPLE, ("--task", "helo"), "Did you mean 'hello'?"),
        (SIMPLE, ("-m", "openai/a", "-m", "b"), "PROVIDER/MODEL"),
        (SIMPLE, ("--judge", "b"), "PROVIDER/MODEL"),
        (SIMPLE, ("--profile", "none"), "no table [profiles.none]"),
        (SIMPLE, ("-w", "."), "a workspace of its own"),
    ],
    ids=range(25),
)
def test_bad_input_is_refused_before_any_model_is_asked(
    evaluate, endpoint, suite, arguments, message
):
    Path("linked").mkdir()
    Path("linked/up").symlink_to("..")
    done = evaluate(suite, *arguments)
    assert (done.exit_code, endpoint.requests) == (2, [])
    assert message in done.stderr

"""Attempts: finding, listing, saving, judging, pinning, merging and comparing them."""

import asyncio
import json
import os
import random
import shutil
import stat
import subprocess
import sys
import tarfile

import pexpect
import pytest
from click.testing import CliRunner

from raven_kernel import ConfigError, Image, Raven, RavenError, Turn, tool
from raven_kernel.cli import main
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder
from raven_trajectory import add_verdict
from raven_trajectory.bundle import Bundle
from raven_trajectory.sources import open_source
from support.endpoint import says, uses
from support.plugins import hooks, toolbox

SIGHTS = {}


@tool(read_only=True)
def look(at: str, turn: Turn):
    """Look."""
    return SIGHTS.get(at, f"saw {at} in {turn.workspace}")


@tool
async def delegate(turn: Turn):
    """Delegate."""
    request = turn.raven.request("Help.", session="child", parent=turn.request.id)
    return (await turn.raven.submit(request)).text


@pytest.fixture
def run():
    """Records a turn, and gives its trace's id."""
    SIGHTS.clear()

    def run(*steps, text="Go.", plugins=(), workspace=None, **fields):
        async def turn():
            model, tools = ScriptedModel(*steps or [say("Done.")]), toolbox(look, delegate)
            async with Raven(model=model, plugins=[tools, *plugins], workspace=workspace) as raven:
                return (await raven.submit(raven.request(text, **fields))).trace

        return asyncio.run(turn())

    return run


def command(*arguments, status=0):
    done = CliRunner().invoke(main, ["trajectory", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def told(*arguments, status=0):
    return json.loads(command(*arguments, "--json", status=status).stdout)


def listed(*arguments):
    return [row["id"] for row in told("list", *arguments)]


def verdicts():
    return {row["id"]: row["verdict"] and row["verdict"]["verdict"] for row in told("list")}


def turns(source):
    return [each.id for each in open_source(str(source)).traces]


def reclaim(home):
    shutil.rmtree(home / "logs" / "traces")


def test_every_kind_of_source_opens(run, workspace):
    a, other, b = run(session="a/b.json"), run(session="docs"), run(session="a/b.json")
    (workspace / "docs").mkdir()
    command("save", a, "--out", "kept")
    with tarfile.open("kept.tar.gz", "w:gz") as archive:
        archive.add("kept")
    for source in (a, a[:6], "kept", "./kept/", "kept.tar.gz"):
        assert turns(source) == [a]
    assert (turns("last"), turns("a/b.json"), turns("docs")) == ([b], [a, b], [other])


def test_a_source_that_is_not_there_is_explained(run, workspace):
    with pytest.raises(ConfigError, match="Nothing has been recorded"):
        open_source("last")
    run(id="abcd1"), run(id="abcd2"), (workspace / "empty").mkdir()
    for source, message in {
        "out/run": "no file or folder .*/work/out/run",
        "report.tar.gz": "no file or folder",
        "abcd": "Several attempts begin with 'abcd': abcd1, abcd2",
        "abc": "no attempt or session",
        "": "no attempt or session",
        "\udcff\0": "no attempt or session",
        "empty": "no manifest.json",
    }.items():
        with pytest.raises(RavenError, match=message):
            open_source(source)


def test_the_list_is_newest_first_and_filters(run):
    a, b, c = run(session="s", text="Tidy\x1b[2J up"), run(), run(session="s")
    command("verdict", a, "fail"), command("pin", b), command("save", c)
    assert (listed(), listed("-n", 1), listed("--session", "s")) == ([c, b, a], [c], [c, a])
    assert (listed("--verdict", "fail"), listed("--verdict", "none")) == ([a], [c, b])
    assert (listed("--pinned"), listed("--saved"), listed("TIDY", "up")) == ([c, b], [c], [a])
    assert "Tidy\\x1b[2J up" in command().stdout
    assert "older ones" in command("list", "-n", 2).stderr


def test_a_file_that_cannot_be_read_hides_no_attempt(run, home):
    a = run(session="s")
    Folder(home).files()[0].with_name("other.1.jsonl").write_text('{"trace_format":99}\n')
    assert (listed(), told("save", "s")["attempt_id"]) == ([a], a)
    assert "newer Raven" in command("list").stderr


def test_a_saved_attempt_outlives_its_traces(run, home):
    a = run(call("look", at="a"), say("Done."))
    place = told("save", a)["path"]
    assert (place, list(Folder(home).pinned())) == (str(home / "trajectories/bundles" / a), [a])
    before = Bundle.load(home / place)
    reclaim(home), shutil.rmtree(home / "sessions")
    command("verdict", a[:5], "pass")
    assert (verdicts(), turns("last")) == ({a: "pass"}, [a])
    command("save", a)
    after = Bundle.load(home / place)
    assert (after.spans, after.session) == (before.spans, before.session)
    assert [each["verdict"] for each in after.verdicts] == ["pass"]
    assert "only a saved bundle" in command("pin", a).stdout
    modes = {stat.S_IMODE(each.stat().st_mode) for each in (home / "trajectories").rglob("*")}
    assert modes == {0o600, 0o700}


def test_a_renewal_that_was_cut_short_loses_nothing(run, home):
    place = home / told("save", a := run())["path"]
    reclaim(home), place.rename(place.with_name(f".{a}.old"))
    assert turns(a) == [a]


def test_the_session_ends_where_the_attempt_did(run, workspace):
    _, b, _ = (run(text=text, session="s") for text in ("One.", "Two.", "Three."))
    assert told("save", b, "--out", "out")["session_included"]
    texts = [each["text"] for each in Bundle.load(workspace / "out").session]
    assert texts == ["One.", "Done.", "Two.", "Done."]
    assert "in the way" in command("save", b, "--out", "out", status=2).stderr


def test_the_saved_session_is_masked_as_the_spans_are(run, workspace, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "k9Xw2Lq7Zr4Tn8Vb3Mc6")
    command("save", run(text=f"Use {key}."), "--out", "out")
    bundle = Bundle.load(workspace / "out")
    assert bundle.session[0]["text"].startswith("Use ")
    assert key.encode() not in b"".join(bundle.files().values())


def test_lost_turns_and_damaged_bundles_are_reported_and_not_saved_over(run, home):
    whole = told("merge", run(session="a"), run(session="b"))["id"]
    Folder(home).files("a")[0].unlink()
    assert "1 of its turns" in command("save", whole).stderr
    (home / "trajectories/bundles" / whole / "spans.jsonl").write_text("{")
    assert "not valid JSON" in command("save", whole, status=1).stderr
    assert "not valid JSON" in command("list").stderr


def test_child_turns_are_saved_and_pinned_and_the_bundle_replays(run, home, workspace):
    a = run(call("delegate"), say("Helped."), say("{result}"))
    assert listed() == [a]
    command("save", a)
    assert len(Folder(home).pinned()) == 2
    command("unpin", a)
    assert not Folder(home).pinned()
    reclaim(home)
    counts = told("save", a, "--out", "out")["counts"]
    assert (counts["turns"], counts["child_turns"]) == (1, 1)
    assert "Help." in str(Bundle.load(workspace / "out").artifacts)
    assert told("replay", "out", "--strict")["divergences"] == []


def test_missing_artifacts_are_reported_and_a_renewal_keeps_those_it_had(run, home):
    a = run(call("look", at="a"), say("Done."))
    b = run(call("look", at="b"), say("Done."))
    command("save", b)
    for file in Folder(home).files():
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if "saw " not in line))
    assert "1 artifact(s) are missing" in command("save", a).stderr
    assert told("save", b)["missing_artifacts"] == []
    assert "missing or damaged" in command("diff", a, a, status=2).stderr


@pytest.mark.parametrize("name", ["../../escape", "/", "..", "last", None])
def test_a_bundle_from_elsewhere_is_saved_under_an_id_of_its_own(run, home, workspace, name):
    command("save", a := run())
    theirs = open_source(a)
    theirs.manifest.attempt_id = name or a
    theirs.artifacts[theirs.traces[0].end.text] = "Theirs."
    theirs.write(workspace / "theirs")
    new = told("save", "theirs")["attempt_id"]
    assert sorted(os.listdir(home / "trajectories/bundles")) == [".lock", a, new]
    assert told("diff", a, new, status=1)["difference"]["b"] == "Theirs."
    command("verdict", new, "fail"), command("unpin", new)
    assert (verdicts(), listed("--pinned")) == ({a: None, new: "fail"}, [a])
    assert "only a saved copy" in command("merge", a, new, status=2).stderr


def test_a_turns_own_id_is_no_path(run, home):
    run(id="../up")
    assert os.path.dirname(told("save", "../up")["path"]) == str(home / "trajectories/bundles")
    reclaim(home)
    assert listed() == ["../up"]


def test_the_last_verdict_wins_but_a_model_never_outranks_a_person(run, home):
    a = run()
    add_verdict(home, a, "fail", "judge", model_labelled=True)
    assert "fail (model-labelled)" in command("list").stdout
    command("verdict", a, "infra"), command("verdict", a, "PASS", "--why", "好", "--notes", "n")
    assert "is pass." in command("verdict", a, "fail", "--by-model", "m").stdout
    assert told("list")[0]["verdict"]["why"] == "好"
    kept = [(each["source"], each["model_labelled"]) for each in open_source(a).verdicts]
    assert kept == [("judge", True), ("user", False), ("user", False), ("m", True)]
    with pytest.raises(ConfigError, match="no verdict 'good'"):
        add_verdict(home, a, "good", "me")


def test_a_damaged_line_hides_no_verdict_and_a_newer_one_is_refused(run, home, write):
    a = run()
    file = write("trajectories/verdicts.jsonl", b'[]\n\xff\n{"attempt_id":"torn')
    command("verdict", a, "pass")
    assert verdicts() == {a: "pass"}
    assert "Skipped 3 damaged" in command("list").stderr
    file.write_text('{"format_version":2}\n')
    assert "newer Raven" in command("list", status=1).stderr


def test_several_processes_lose_no_verdict(run, home):
    code = (
        "import pathlib, sys; from raven_trajectory import add_verdict\n"
        "for n in range(20): add_verdict(pathlib.Path(sys.argv[1]), 'a', 'pass', 's', 'x' * 20000)"
    )
    run(id="a")
    writers = [subprocess.Popen([sys.executable, "-c", code, home]) for _ in range(3)]
    assert [each.wait() for each in writers] == [0] * 3
    assert len(open_source("a").verdicts) == 60


def test_merging_and_splitting_lose_no_verdict_or_pin(run):
    a, b, c = run(), run(), run()
    command("verdict", a, "fail"), command("pin", a)
    whole = told("merge", b, a)["id"]
    assert (verdicts(), turns(whole), turns(a)) == ({c: None, whole: "fail"}, [a, b], [a])
    command("verdict", whole, "pass"), command("verdict", b, "infra")
    assert verdicts()[whole] == "pass"
    for wrong in (["merge", a, c], ["split", a]):
        assert f"is a part of {whole}" in command(*wrong, status=2).stderr
    assert "two or more" in command("merge", c, c[:6], status=2).stderr
    assert "not a merged" in command("split", c, status=2).stderr
    assert "comes back" in command("split", whole).stdout
    assert (verdicts(), listed("--pinned")) == ({a: "fail", b: "infra", c: None}, [b, a])
    assert (told("merge", a, b)["id"], verdicts()[whole]) == (whole, "pass")


def test_a_session_merges_and_its_saved_parts_outlive_the_logs(run, home):
    a, b = run(session="s"), run(session="s")
    assert "merge them first" in command("verdict", "s", "pass", status=2).stderr
    whole = told("merge", "s")["id"]
    command("save", whole)
    reclaim(home)
    assert (listed(), turns(whole), turns("s"), turns(b)) == ([whole], [a, b], [a, b], [b])
    assert told("replay", whole, "--strict")["model_calls"] == 2


def test_any_merges_and_splits_leave_each_trace_in_one_attempt(run):
    traces, chance = sorted(run() for _ in range(5)), random.Random(1)
    for _ in range(25):
        names = listed()
        assert sorted(each for name in names for each in turns(name)) == traces
        merged = [name for name in names if name not in traces]
        if merged and (len(names) == 1 or chance.random() < 0.4):
            command("split", chance.choice(merged))
        else:
            command("merge", *chance.sample(names, 2))


def test_runs_in_other_folders_and_sessions_are_the_same(run, tmp_path):
    SIGHTS["much"] = "x" * 50_000
    steps = [call("look", at="a"), call("look", at="much")], say("Done.")
    (other := tmp_path / "other").mkdir()
    assert "are the same" in command("diff", run(*steps), run(*steps, workspace=other)).stdout


def add_instructions():
    return "Be brief."


def after_send(text):
    return f"{text}!"


LOOKS = call("look", at="a"), say("Done.")


@pytest.mark.parametrize(
    ("steps", "change", "place"),
    [
        (LOOKS, {"text": "Stay."}, ("llm", 0, "messages[0].text")),
        (LOOKS, {"plugins": [hooks(add_instructions)]}, ("llm", 0, "system")),
        ((call("look", at="b"), say("Done.")), {}, ("llm", 0, "answer.calls[0].arguments.at")),
        ((LOOKS[0], say("Other.")), {}, ("llm", 1, "answer.text")),
        (LOOKS, {"plugins": [hooks(after_send)]}, ("reply", 0, "text")),
    ],
)
def test_diff_names_the_first_difference(run, steps, change, place):
    found = told("diff", run(*LOOKS), run(*steps, **change), status=1)["difference"]
    assert (found["kind"], found["index"][0], found["field"]) == place


def test_diff_sees_results_images_and_further_turns(run):
    def seeing(sight):
        SIGHTS["a"] = sight
        return run(*LOOKS)

    shown = command("diff", seeing("a cat"), seeing("a\x9bdog"), status=1).stdout
    assert 'tool call 0, in result\n  A: "a cat"\n  B: "a\\x9bdog"' in shown
    pictures = [seeing(Image.from_bytes(content)) for content in (b"1", b"2")]
    assert told("diff", *pictures, status=1)["difference"]["field"] == "images[0]"
    first, _ = run(session="s"), run(session="s")
    found = told("diff", first, "s", status=1)
    assert (found["difference"]["field"], found["a"]["turns"], found["b"]["turns"]) == (
        "next",
        1,
        2,
    )


def test_a_run_that_went_on_live_is_compared_from_there(cli, endpoint, workspace):
    (workspace / "other/other").mkdir(parents=True)
    endpoint.will(says("Hello."), uses("list_dir"), says("Done."), says("Bye."))
    for text in ("Hi.", "Go.", "Thanks."):
        cli("run", "--session", "s", text)

    def live(step, *answers):
        endpoint.will(*answers)
        return told("replay", "s", "--live-from", step, "-w", "other")["reply"]["trace"]

    same = told("diff", "s", early := live(1, uses("list_dir"), says("Done.")))
    assert (same["a"]["from_step"], same["a"]["steps"], same["b"]["steps"]) == (1, 2, 2)
    late = live(2, says("Else."))
    for other, index in (("s", [0, 2]), (early, [0, 1])):
        found = told("diff", late, other, status=1)["difference"]
        assert (found["index"], found["a"], found["b"]) == (index, "Else.", "Done.")


def test_the_browser_on_a_terminal(run, cli, home, workspace):
    hostile = "\x1b]0;title\x07\x9b31m\u202e"
    SIGHTS["a"] = f"a cat {hostile}"
    wide = run(*LOOKS, text=f"整理{hostile}" + "宽" * 60)
    for n in range(24):
        run(text=f"Task {n}.")
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    child = pexpect.spawn(
        cli.program, ["trajectory"], dimensions=(24, 80), encoding="utf-8", env=environment
    )
    with child, open(workspace / "screen", "w+", encoding="utf-8") as child.logfile_read:
        child.expect_exact("R report")
        for keys, shown in [
            ("\x1b[F", "整理"),
            ("/nothing\r", "No attempts."),
            ("1p\r/整理\r", "整理"),
            ("\r", "a cat \\x1b]0;title"),
            ("2", "user"),
            ("p", "pinned"),
            ("s", "Saved"),
            ("", "Press a key"),
            (" ", "saved"),
            ("r", "Replayed to the end."),
            ("", "Press a key"),
            (" ", "R report"),
            ("R", f"Wrote raven-report-{wide}.tar.gz"),
            ("", "Press a key"),
            (" ", "R report"),
            ("\x1b", "> "),
        ]:
            child.send(keys)
            child.expect_exact(shown)
        child.send("q")
        child.expect(pexpect.EOF)
    screen = (workspace / "screen").read_text("utf-8")
    assert child.exitstatus == 0
    assert not [code for code in ("\x1b]0;title", "\x9b", "\u202e", "宽" * 41) if code in screen]
    [row] = told("list", "--verdict", "fail", "--saved", "--pinned")
    assert (row["id"], listed("--verdict", "pass")) == (wide, [])

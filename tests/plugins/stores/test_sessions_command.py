import asyncio
import json
import random
import re
import stat
from html import escape

import pexpect
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from raven_kernel import SESSIONS, Image, Message, ToolCall
from raven_kernel.cli import main
from raven_kernel.testing import ScriptedModel, call, say
from support.checks import assert_valid_chat, wait_for
from support.endpoint import says, uses

NASTY = "a\x1b]0;title\x07\x9b2J\u202eb\r#9 Raven"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
TRIP = [
    Message("user", "Plan a trip\nto Lisbon", context="It is Monday.", turn="1"),
    Message(
        "assistant",
        calls=(
            ToolCall("a", "read_file", {"path": "notes.txt"}, opaque={"seal": "sealed"}),
            ToolCall("b", "exec", {"command": "ls"}),
        ),
        reasoning="Look first.",
        opaque={"seal": "sealed"},
        turn="1",
    ),
    Message("tool", "line\n" * 200 + "the budget", call_id="a", status="ok", turn="1"),
    Message("tool", "Not allowed.", call_id="b", status="denied", turn="1"),
    Message("assistant", "Go in May.", turn="1"),
    Message("user", "And this?", images=(Image.from_bytes(b"png"),), turn="2"),
    Message("assistant", "A tram.", turn="2"),
]
OUTSIDE_STORE = """
    import pickle
    from datetime import datetime
    from raven_kernel import SESSIONS, Message, Session, SessionInfo, hookimpl

    provides = [SESSIONS]

    class Pickles:
        def __init__(self, folder):
            self.folder = folder

        async def list(self):
            now = datetime.now().astimezone()
            return [SessionInfo(f.stem, self.folder, now) for f in sorted(self.folder.glob("*.p"))]

        async def read(self, name):
            return Session(name, pickle.loads((self.folder / f"{name}.p").read_bytes()))

        async def create(self, name, workspace, messages):
            (self.folder / f"{name}.p").write_bytes(pickle.dumps(list(messages)))

        async def delete(self, name):
            (self.folder / f"{name}.p").unlink()
            return True

    @hookimpl
    def register_services(raven):
        return {SESSIONS: Pickles(raven.home)}
"""


def sessions(*arguments, status=0):
    done = CliRunner().invoke(main, ["sessions", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stderr if status else done.stdout


def names(*arguments):
    return [row["name"] for row in json.loads(sessions(*arguments or ["list"], "--json"))]


@pytest.fixture
def store(make_raven, workspace):
    async def create(name, messages, folder):
        async with make_raven(only=[]) as raven:
            await raven.service(SESSIONS).create(name, folder, messages)

    def store(name, messages=TRIP, folder=workspace):
        said = [Message("user", messages)] if isinstance(messages, str) else messages
        asyncio.run(create(name, said, folder))

    return store


def test_list_gives_the_first_words_newest_first(store, tmp_path):
    assert sessions("list") == ""
    store("trip")
    store("long", "word " * 1000, tmp_path / "not\udcffutf8")
    assert re.search(r"trip +\S+work +Plan a trip to Lisbon\n", sessions("list"))
    assert len(json.loads(sessions("list", "--json"))[0]["first_words"]) == 60
    assert (names("list", "-n", 1), names("list", "--here")) == (["long"], ["trip"])


def test_a_name_may_be_cut_short_while_it_stays_unique(store):
    for name in ("trip", "trip-to-rome", "taxes"):
        store(name, f"about {name}.")
    assert "about trip." in sessions("show", "trip")
    assert "about taxes." in sessions("show", "ta")
    assert "2 sessions start with 'tr': trip-to-rome, trip" in sessions("show", "tr", status=2)
    assert "Did you mean 'taxes'?" in sessions("show", "txaes", status=2)
    assert "There is no session ''" in sessions("show", "", status=2)


def test_show_keeps_tool_calls_short_unless_asked(store):
    store("trip")
    short, full = sessions("show", "trip"), sessions("show", "trip", "--full")
    assert '#2 Raven\n  → read_file {"path": "notes.txt"}\n  ← ok: line line' in short
    assert "← denied: Not allowed." in short
    assert "#4 User\n  And this?\n  (1 image(s))" in short
    for detail in ("the budget", "Look first.", "It is Monday."):
        assert (detail in short, detail in full) == (False, True)
    assert sessions("show", "trip", "--last", 1).endswith("work\n\n#5 Raven\n  A tram.\n")


def test_no_control_code_reaches_the_terminal(store, cli, tmp_path):
    calls = (ToolCall("a", NASTY, {NASTY: NASTY}),)
    result = Message("tool", NASTY, call_id="a", status="ok")
    said = [Message("user", NASTY, NASTY), Message("assistant", calls=calls), result]
    store("s", said, tmp_path / "a\x1b[2J")
    for command in ("list", "search title", "show s", "show s --full", "show s --json"):
        shown = sessions(*command.split())
        assert "title" in shown
        assert not CONTROL.search(shown) and "\n#9" not in shown
    exported = pexpect.run(f"{cli.program} sessions export s").decode().replace("\r\n", "\n")
    assert "title" in exported and not CONTROL.search(exported)


@pytest.mark.parametrize(
    ("said", "typed"),
    [
        ("Die GROSSE Straße", "große STRASSE"),
        ("ПРИВЕТ, мир", "привет"),
        ("ΟΔΥΣΣΕΥΣ", "οδυσσευς"),
        ("İSTANBUL", "istanbul"),
        ("我们明天去北京开会", "北京"),
        ("cafe\u0301", "CAFÉ"),
        ("\uff32\uff41\uff56\uff45\uff4e", "raven"),
        ('say "c++ (.*)"', 'say (.*)"'),
        ("we were deploying", "deployed"),
    ],
)
def test_search_finds_words_in_any_script_and_case(store, said, typed):
    store("other", "nothing")
    store("s", f"{'ßﬃ ' * 3000}{said}{' and so on' * 100}")
    (hit,) = json.loads(sessions("search", typed, "--json"))
    assert (hit["name"], hit["message"]) == ("s", 1)
    assert said in hit["snippet"] and len(hit["snippet"]) < 90


def test_search_ranks_follows_changes_and_looks_into_tool_calls(store):
    store("trip")
    assert re.search(r"trip +#2 +….*the budget", sessions("search", "budget"))
    assert names("search", "lisbon", "tram", "notes.txt") == ["trip"]
    assert names("search", "porto") == []
    store("both", "From Lisbon to Porto")
    assert names("search", "lisbon", "porto") == ["both", "trip"]
    assert names("search", "lisbon", "porto", "-n", 1) == ["both"]
    assert "Give a word" in sessions("search", " ", status=2)


@pytest.mark.parametrize(("at", "kept"), [(1, 1), (2, 4), (3, 5), (5, 7)])
def test_a_run_goes_on_from_a_fork_at_any_message(store, cli, endpoint, at, kept):
    store("trip")
    before = sessions("export", "trip")
    assert sessions("fork", "tr", "--at", at) == "trip-2\n"
    assert len(json.loads(sessions("show", "trip-2", "--json"))["messages"]) == kept
    endpoint.will(says("ok"))
    assert cli("run", "-s", "trip-2", "go on").stdout == "ok\n"
    assert_valid_chat(sent := endpoint.requests[0].messages)
    assert "Plan a trip" in sent[1]["content"] and "go on" in str(sent[-1]["content"])
    assert sessions("export", "trip") == before


def test_a_fork_needs_a_free_name_and_a_message_that_exists(store):
    store("trip")
    assert [sessions("fork", "trip") for _ in range(2)] == ["trip-2\n", "trip-3\n"]
    assert "already a session 'trip-2'" in sessions("fork", "trip", "trip-2", status=1)
    assert "only 5 message" in sessions("fork", "trip", "--at", 6, status=2)
    assert "printable" in sessions("fork", "trip", "a\nb", status=2)


def test_a_running_session_can_be_forked_but_not_deleted(cli, endpoint, workspace):
    wait = "touch started; until test -e go; do sleep 0.05; done"
    endpoint.will(uses("exec", command=wait), says("ok"))
    with cli.start("run", "--mode", "full", "-s", "s", "work") as process:
        try:
            wait_for((workspace / "started").exists)
            sessions("fork", "s", "copy")
            assert "may have partly run" in sessions("show", "copy")
            assert "'s' is in use" in sessions("delete", "s", "copy", "--yes", status=1)
        finally:
            (workspace / "go").touch()
        assert process.communicate()[0] == "ok\n"
    assert names() == ["s"]


def test_an_export_is_private_and_replaces_a_file_only_on_request(store, workspace):
    store("trip")
    sessions("export", "trip", file := workspace / "trip.JSON")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    document = json.loads(file.read_text())
    assert [each["number"] for each in document["messages"]] == [1, 2, 2, 2, 3, 4, 5]
    assert [each.get("text", "") for each in document["messages"]] == [m.text for m in TRIP]
    assert document["version"] == 1 and "sealed" not in file.read_text()
    assert "add --force" in sessions("export", "trip", file, "--format", "markdown", status=2)
    assert json.loads(file.read_text()) == document
    file.chmod(0o644)
    sessions("export", "trip", file, "--format", "markdown", "--force")
    assert file.read_text().startswith("# `trip`") and file.stat().st_mode & 0o077 == 0
    assert "no folder" in sessions("export", "trip", "gone/a.md", status=2)
    assert "not a plain file" in sessions("export", "trip", ".", "--force", status=2)


@pytest.mark.parametrize("seed", range(5))
def test_text_stays_text_in_markdown(store, seed):
    pieces = ["`", "```", "~~~", "\n", "\n\n", " ", "<script>", "![a](b)", "# h", "\\"]
    dice = random.Random(seed)
    texts = ["x" + "".join(dice.choices(pieces, k=12)) for _ in range(20)]
    calls = tuple(ToolCall(str(n), text, {"a": text}) for n, text in enumerate(texts))
    said = [*(Message("user", text) for text in texts), Message("assistant", calls=calls)]
    store("`<script>", said)
    page = MarkdownIt().render(sessions("export", "`<script>"))
    assert set(re.findall(r"<(\w+)", page)) == {"h1", "h2", "h3", "p", "pre", "code"}
    assert page.count("<h2>") == 21
    assert all(escape(text, quote=False) in page for text in texts)


def test_delete_takes_full_names_and_needs_a_yes(store, cli):
    for name in ("trip", "taxes"):
        store(name)
    assert "Give the full name: trip" in sessions("delete", "taxes", "tr", "--yes", status=2)
    assert "add --yes" in sessions("delete", "trip", status=2)
    for answer, left in [("", ["taxes", "trip"]), ("y", ["taxes"])]:
        command = f"{cli.program} sessions delete trip"
        pexpect.run(command, events={r"'trip' for good\?": f"{answer}\n"})
        assert names() == left


async def test_plugins_forget_a_deleted_session(make_raven, write, home, workspace, cli):
    rules = [
        {"effect": "allow", "rule": "exec(ls)", "session": name} for name in ("doomed", "kept")
    ]
    write("permissions.json", json.dumps({"version": 1, "rules": rules}))
    steps = [
        step for name in "ab" for step in (call("write_file", path=name, content=""), say("."))
    ]
    async with make_raven(ScriptedModel(*steps)) as raven:
        for _ in range(2):
            await raven.run("My private words.", session="doomed")
    assert cli("undo").returncode == 0

    def traces():
        files = [path for path in home.rglob("*") if path.is_file()]
        return [f.name for f in files if re.search(b"doomed|private words", f.read_bytes())]

    assert "doomed" in cli("sessions", "search", "private").stdout
    assert len(traces()) >= 5
    assert cli("sessions", "delete", "doomed", "--yes").stderr == "Deleted 'doomed'.\n"
    assert traces() == []
    assert '"kept"' in (home / "permissions.json").read_text()
    assert (cli("undo").returncode, list(workspace.iterdir())) == (0, [])


def test_every_command_works_on_a_store_from_outside(store, write, home):
    write("plugins/pickles.py", OUTSIDE_STORE)
    store("trip")
    write("config.toml", '[services]\nsessions = "pickles"\nexecutor = "direct"\n[plugins.direct]')
    assert "Plan a trip" in sessions("list")
    assert sessions("fork", "tr", "short", "--at", 3) == "short\n"
    assert "Go in May." in sessions("export", "short")
    assert names("search", "tram") == ["trip"]
    sessions("delete", "trip", "--yes")
    assert names() == ["short"] and not (home / "sessions").exists()

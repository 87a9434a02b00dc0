"""Markdown files as slash commands."""

import os

import pexpect
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raven_kernel import SlashCommand
from raven_kernel.testing import ScriptedModel, say
from support.endpoint import says
from support.plugins import plugin


@pytest.fixture
def send(make_raven):
    """What the model is told, or else what the person is."""

    async def send(text, *plugins, **options):
        model = ScriptedModel(say("ok"))
        async with make_raven(model, *plugins, **options) as raven:
            reply = await raven.run(text)
        return model.requests[0].messages[-1].text if model.requests else reply.error or reply.text

    return send


@pytest.mark.parametrize(
    ("content", "typed", "message"),
    [
        ("Fix $ARGUMENTS.", "a\nb", "Fix a\nb."),
        ("$ARGUMENTS or $ARGUMENTS", r"$ARGUMENTS \1", r"$ARGUMENTS \1 or $ARGUMENTS \1"),
        ("Fix it.\n", "now", "Fix it.\n\nnow"),
        ("Fix it.\n", "", "Fix it."),
        ("/help $1 !`ls` @file {x}", "", "/help $1 !`ls` @file {x}"),
        ("---\nargument-hint: [a] [b]\ntools:\n  - x\n---\nGo.\n---\nOn.", "", "Go.\n---\nOn."),
        ("---\n---\nGo.", "", "Go."),
        ("---\nA rule, then text.\n---\nGo.", "", "---\nA rule, then text.\n---\nGo."),
        ("\ufeff---\r\ndescription: x\r\n--- \r\n审查\r\n$ARGUMENTS\r\n", "它", "审查\n它"),
    ],
)
async def test_a_file_becomes_the_message(send, write, content, typed, message):
    write("commands/fix.md", content.encode())
    assert await send(f"/fix {typed}") == message


@settings(max_examples=30)
@given(st.text("ab $\\{}%\n中", min_size=1).filter(str.strip))
async def test_an_argument_arrives_as_it_was_typed(send, write, argument):
    write("commands/say.md", "<$ARGUMENTS>")
    assert await send(f"/say {argument}") == f"<{argument.strip()}>"


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("fix.MD", "fix"),
        ("code  review .md", "code-review"),
        ("审查.md", "审查"),
        ("cafe\u0301.md", "café"),
        ("v1.2.md", "v1.2"),
    ],
)
async def test_names_as_people_save_them(send, write, file, name):
    write(f"commands/{file}", "Go.")
    assert await send(f"/{name}") == "Go."


@pytest.mark.parametrize(
    ("front", "shown"),
    [
        ("description: Fix: a {bug}", "Fix: a {bug}"),
        ('model: x\ndescription: "quoted"\nother: y', "quoted"),
        ("description: >-\n  two\n  lines\nother: y", "two lines"),
        ("description: \x1b[2J", "\\x1b[2J"),
        ("description:\nother: y", "Title"),
    ],
)
async def test_help_shows_the_description(send, write, front, shown):
    write("commands/fix.md", f"---\n{front}\n---\n# Title\nText.")
    assert f"- /fix: {shown}" in (await send("/help")).splitlines()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(b" \n"), "has no text"),
        (lambda path: path.write_bytes(b"---\ndescription: x\n---"), "has no text"),
        (lambda path: path.write_bytes(b"x" * 1_000_001), "larger than 1,000,000 bytes"),
        (lambda path: path.write_text("审查", "gbk"), "Save it as UTF-8"),
        (lambda path: path.write_text("Go.", "utf-16"), "Save it as UTF-8"),
        (lambda path: path.write_text("Go.", "utf-16-le"), "Save it as UTF-8"),
        (lambda path: path.mkdir(), "not a file"),
        (lambda path: path.symlink_to("gone"), "not a file"),
        (os.mkfifo, "not a file"),
    ],
)
async def test_a_bad_file_names_its_cause_and_harms_no_other(send, write, notices, make, cause):
    make(write("commands/good.md", "Go.").with_name("bad.md"))
    assert cause in await send("/bad")
    assert cause in await send("/help")
    assert await send("/good") == "Go."
    assert notices() == ""


async def test_a_message_is_neither_empty_nor_endless(send, write):
    write("commands/many.md", "$ARGUMENTS" * 1000)
    assert "needs some text" in await send("/many")
    assert "more than 20,000,000" in await send("/many " + "x" * 30_000)


@pytest.mark.parametrize("name", ["help", "new", "exit", "undo", "late", "a-b"])
async def test_a_file_gives_way_to_whoever_has_its_name(send, write, make_raven, notices, name):
    def register_slash_commands():
        return [SlashCommand("late", "come late", lambda argument, turn: "the plugin's")]

    late = plugin("later", register_slash_commands)
    write("commands/a-b.md", "Go.")
    loser = write(f"commands/{name.replace('-', ' ')}.md", "The file's.")
    async with make_raven(ScriptedModel(), late) as raven:
        assert {raven.plugins[each].state for each in ("commands", "undo", "later")} == {"on"}
        assert "a-b" in raven.slash_commands
    assert notices() == f"Left out {loser}: /{name} is taken. Rename the file."
    assert await send(f"/{name}", late) != "The file's."
    assert await send("/late", late) == "the plugin's"
    assert await send("/a-b", late) == "Go."


async def test_a_file_is_read_when_it_is_used(make_raven, write):
    model = ScriptedModel(say("ok"))
    write("commands/fix.md", "Old.")
    write("commands/._fix.md", b"\0")
    write("commands/notes.txt", "No command.")
    async with make_raven(model) as raven:
        write("commands/fix.md", "New.")
        await raven.run("/fix")
        assert raven.plugins["commands"].parts["slash_commands"] == ["fix"]
    assert model.requests[0].messages[0].text == "New."


async def test_safe_mode_leaves_the_files_out(send, write):
    write("commands/fix.md", "Go.")
    assert await send("/fix", safe_mode=True) == "/fix"


def test_in_a_one_shot_and_in_the_chat(cli, endpoint, write, monkeypatch):
    endpoint.always = says("noted")
    write("commands/fix.md", "Fix $ARGUMENTS.")
    write("commands/exit.md", "Stay.")
    write("commands/empty.md", "")
    assert cli("run", "/fix one").stdout == "noted\n"
    assert cli("run", "/empty").returncode == 2
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    with pexpect.spawn(cli.program, ["run"], encoding="utf-8") as chat:
        for line in ("/fix two\r", "/exit\r"):
            chat.expect_exact("\x1b[?2004h")
            chat.send(line)
        chat.expect(pexpect.EOF)
    sent = [each.messages[-1]["content"].partition("\n")[0] for each in endpoint.requests]
    assert sent == ["Fix one.", "Fix two."]

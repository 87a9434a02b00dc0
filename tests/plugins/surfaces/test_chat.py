"""The terminal as a person meets it, through a pseudo-terminal."""

import stat

import pexpect
import pytest

from support.checks import exists, wait_for
from support.endpoint import chunk, events, refusal, repeats_result, says, uses


@pytest.fixture
def terminal(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    started = []

    def start(*arguments, program=cli.program):
        started.append(pexpect.spawn(program, list(arguments), encoding="utf-8", timeout=30))
        return started[-1]

    yield start
    for each in started:
        each.close(force=True)


def enter(chat, keys):
    # The line editor turns bracketed paste on when it is ready.
    chat.expect_exact("\x1b[?2004h")
    chat.send(keys)


def ending(process):
    process.expect(pexpect.EOF)
    process.close()
    return process.exitstatus


def test_a_chat_renders_markdown_and_remembers_the_conversation(terminal, endpoint):
    endpoint.will(events(chunk(content="A **bo"), chunk(content="ld** List<int>"), chunk("stop")))
    endpoint.will(refusal(402), says("third"), says("fresh"))
    chat = terminal("run")
    enter(chat, "one\r")
    chat.expect_exact("A \x1b[1mbold\x1b[0m List<int>")
    enter(chat, "two\r")
    chat.expect("wants payment")
    enter(chat, "three\x1b\rlines\r")
    chat.expect("third")
    enter(chat, "/new\r")
    enter(chat, "four\r")
    chat.expect("fresh")
    enter(chat, "\x04")
    assert ending(chat) == 0
    assert [len(request.messages) for request in endpoint.requests] == [2, 4, 4, 2]
    assert "three\nlines" in endpoint.requests[2].messages[-1]["content"]


def test_the_up_key_recalls_a_line_of_an_earlier_chat(terminal, endpoint, home):
    endpoint.always = says("noted")
    first = terminal("run")
    enter(first, "say it again\r")
    first.expect("noted")
    enter(first, "\x04")
    assert ending(first) == 0
    second = terminal("run")
    enter(second, "\x1b[A")
    second.expect("again")
    second.send("\r")
    second.expect("noted")
    enter(second, "/exit\r")
    assert ending(second) == 0
    assert endpoint.requests[1].messages[-1]["content"].startswith("say it again")
    assert stat.S_IMODE((home / "chat_history").stat().st_mode) == 0o600


def test_ctrl_c_stops_the_turn_and_not_the_chat(terminal, endpoint, workspace):
    endpoint.will(uses("exec", command="echo $$ > new; mv new pid; sleep 60"), says("still here"))
    chat = terminal("run", "--mode", "full", "--without", "sandbox")
    enter(chat, "wait\r")
    wait_for((workspace / "pid").exists)
    chat.sendintr()
    chat.expect("Stopped.")
    assert not exists(int((workspace / "pid").read_text()))
    enter(chat, "half a line\x03")
    enter(chat, "hello\r")
    chat.expect("still here")


@pytest.mark.parametrize(
    ("typed", "result"),
    [
        ("y", "ran\n"),
        ("", "Denied: the user said no."),
        ("use ls", "Denied: the user said no. use ls"),
    ],
)
def test_an_approval_shows_the_whole_command(terminal, endpoint, typed, result):
    endpoint.will(uses("exec", command="echo ran\n# \x1b[2K\rhidden"), says("finished"))
    chat = terminal("run", "--without", "sandbox")
    enter(chat, "go\r")
    chat.expect_exact("command: echo ran\r\n    | # \\x1b[2K\\r")
    chat.expect("Enter is no:")
    chat.sendline(typed)
    chat.expect("finished")
    assert endpoint.requests[1].results == [result]


def test_a_one_shot_in_a_pipeline_asks_at_the_terminal(terminal, cli, endpoint, workspace):
    endpoint.will(uses("exec", command="echo ran"), repeats_result)
    shell = terminal("-c", f"echo go | '{cli.program}' run --without sandbox > out", program="bash")
    shell.expect("Enter is no:")
    shell.sendline("y")
    assert (ending(shell), (workspace / "out").read_text()) == (0, "ran\n")


def test_ctrl_c_at_a_question_runs_nothing(terminal, endpoint, workspace):
    endpoint.will(uses("exec", command="touch marker"))
    process = terminal("run", "--mode", "ask", "go")
    process.expect("Enter is no:")
    process.sendintr()
    assert (ending(process), (workspace / "marker").exists()) == (130, False)


def test_a_models_control_codes_never_reach_the_terminal(terminal, endpoint):
    endpoint.will(says("a \x1b]0;title\x07 b &#27;]0;other&#7; c"))
    process = terminal("run", "go")
    assert ending(process) == 0
    assert "\x1b]0;" not in process.before
    assert "\\x1b]0;title" in process.before


def test_what_after_send_adds_is_shown_after_the_streamed_text(terminal, endpoint, write):
    source = "from raven_kernel import *\n@hookimpl\ndef after_send(text): return text + ' signed'"
    write("plugins/signer.py", source)
    endpoint.will(says("hello"))
    process = terminal("run", "go")
    process.expect("hello")
    process.expect("signed")
    assert ending(process) == 0


def test_no_part_of_an_answer_is_dropped_in_rendering(terminal, endpoint):
    table = f"| path | note |\n|---|---|\n| {'q' * 150} | {'z' * 150} |"
    endpoint.will(says(f"{table}\n\n![plot](out/plot.png)\n\n[2]: notes/source.md"))
    process = terminal("run", "go")
    assert ending(process) == 0
    printed = process.before.rpartition("\x1b[?25h")[2]
    assert "out/plot.png" in printed
    assert "notes/source.md" in printed
    assert min(process.before.count("q"), process.before.count("z")) >= 150


def test_questions_take_a_number_with_a_note_the_default_or_words(terminal, endpoint):
    choices = {"choices": ["red", "blue"], "recommended": "blue"}
    questions = [{"question": f"{name}?", **choices} for name in ("Door", "Roof", "Wall")]
    endpoint.will(uses("ask_user", questions=questions), says("thanks"))
    process = terminal("run", "go")
    for typed in ("1: but dark", "", "green"):
        process.expect_exact("2. blue (recommended)")
        process.expect("recommended one:")
        process.sendline(typed)
    assert ending(process) == 0
    assert endpoint.requests[1].results == [
        "Door?\n-> red (their note: but dark)\nRoof?\n-> blue\nWall?\n-> green"
    ]

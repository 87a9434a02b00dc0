"""`raven import`, on folders in the other agents' formats."""

import asyncio
import hashlib
import json
import random
import sqlite3
import tomllib
from contextlib import closing

import pytest
from click.testing import CliRunner

from raven_importer.command import import_
from raven_kernel import SESSIONS, Raven
from support.endpoint import says

SKILL = "---\nname: {}\ndescription: Tidy tables\n---\nSort the rows.\n"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("HERMES_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def put(user):
    def put(name, content):
        if isinstance(content, list):
            content = "".join(f"{e if isinstance(e, str) else json.dumps(e)}\n" for e in content)
        elif isinstance(content, dict):
            content = json.dumps(content)
        (path := user / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


def command(*arguments):
    return CliRunner().invoke(import_, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    return json.loads(command("run", "--json", *arguments).stdout)["items"]


def states(*arguments):
    return {item["name"]: item["state"] for item in run(*arguments)}


def stored(work):
    async def main():
        async with Raven(only=["sessions"]) as raven:
            return await work(raven.service(SESSIONS))

    return asyncio.run(main())


def history(name):
    return stored(lambda store: store.read(name)).messages


def texts(name):
    return [message.text for message in history(name)]


def remembered(home, name):
    return "".join(path.read_text() for path in home.rglob(name) if "workspace" not in path.parts)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def line(uuid, parent, kind, content, reply=None, **more):
    message = {"role": kind, "content": content, "id": reply}
    return {"uuid": uuid, "parentUuid": parent, "type": kind, "message": message, **more}


def use(call, name, **arguments):
    return [{"type": "tool_use", "id": call, "name": name, "input": arguments}]


def result(call, text):
    return [{"type": "tool_result", "tool_use_id": call, "content": text}]


def talk(*said):
    roles = ("user", "assistant")
    return [
        line(f"n{n}", f"n{n - 1}" if n else None, roles[n % 2], text) for n, text in enumerate(said)
    ]


LOG, NAME = ".claude/projects/-srv-shop/0a1b2c3d-ffff.jsonl", "claude-code-0a1b2c3d"


def test_a_claude_code_log_gives_its_newest_branch_whole(put):
    boundary = {"uuid": "k", "parentUuid": None, "logicalParentUuid": "j", "type": "system"}
    put(
        LOG,
        [
            {"type": "summary", "summary": "Prices"},
            line("m", None, "user", "A caveat", isMeta=True),
            line("m1", "m", "user", "<command-name>/model</command-name>"),
            line("m2", "m1", "user", "<local-command-stdout>Set</local-command-stdout>"),
            line("a", "m2", "user", "Compare<system-reminder>hush</system-reminder>"),
            line("b", "a", "assistant", [{"type": "thinking", "thinking": "hm"}], "r1"),
            line("c", "b", "assistant", use("t1", "Read", file_path="x\ud800"), "r1"),
            line("d", "c", "assistant", use("t2", "WebFetch", url="u"), "r1"),
            line("e", "c", "user", result("t1", "ours")),
            line("f", "d", "user", result("t2", "theirs")),
            line("s", None, "user", "a helper's task", isSidechain=True),
            line("g", "e", "assistant", [{"type": "text", "text": "Cheaper"}], "r2"),
            line("h", "g", "user", "abandoned"),
            line("i", "h", "assistant", "abandoned too", "r3"),
            line("j", "g", "user", "By how much?"),
            boundary,
            line("l", "k", "user", "A summary", isCompactSummary=True),
            line("n", "l", "assistant", "Half", "r4"),
        ],
    )
    assert states() == {NAME: "new"}
    messages = history(NAME)
    assert texts(NAME) == ["Compare", "", "ours", "theirs", "Cheaper", "By how much?", "Half"]
    assert [call.id for call in messages[1].calls] == [m.call_id for m in messages[2:4]]
    assert [m.text for m in messages if m.untrusted] == ["theirs"]
    assert len({m.turn for m in messages[:5]}) == 1
    assert messages[5].turn != messages[0].turn


def test_a_chat_goes_on_here_and_does_not_take_the_place_of_the_newest(put, cli, endpoint):
    endpoint.will(says("one"), says("two"), says("three"))
    cli("run", "-s", "mine", "Hello")
    put(LOG, talk("Which port?", "8080"))
    assert cli("import", "run").returncode == 0
    cli("run", "-c", "Again")
    assert texts("mine") == ["Hello", "one", "Again", "two"]
    assert cli("run", "-s", NAME, "Sure?").stdout == "three\n"
    put(LOG, talk("Which port?", "8080", "Why?", "Habit"))
    assert states() == {NAME: "skipped"}
    assert texts(NAME) == ["Which port?", "8080", "Sure?", "three"]


def test_a_rerun_adds_what_grew_and_keeps_what_was_rewritten_or_deleted(put):
    waiting = [*talk("Look"), line("n1", "n0", "assistant", use("t", "Read"))]
    put(LOG, waiting)
    assert [states(), states()] == [{NAME: "new"}, {NAME: "unchanged"}]
    put(LOG, [*waiting, line("n2", "n1", "user", result("t", "seen"))])
    assert states() == {NAME: "updated"}
    put(LOG, talk("Afresh", "Yes"))
    assert states() == {f"{NAME}-2": "new"}
    assert texts(NAME) == ["Look", "", "seen"]
    stored(lambda store: store.delete(f"{NAME}-2"))
    put(LOG, talk("Afresh", "Yes", "More"))
    assert states() == {f"{NAME}-2": "skipped"}
    assert history(f"{NAME}-2") == []


def test_chats_of_one_name_from_two_machines_each_come_once(put, user):
    for machine in ("desk", "laptop"):
        put(f"{machine}/{LOG}", talk(machine, "Yes"))
    found = [states("--from", user / machine) for machine in ("desk", "laptop") * 2]
    assert found == [
        {name: state} for state in ("new", "unchanged") for name in (NAME, f"{NAME}-2")
    ]


def test_bad_files_and_lines_are_named_and_the_rest_comes(put):
    first, _, *rest = talk("one", "lost", "three", "four")
    put(LOG, [first, '{"uuid": "n1', "[]", *rest])
    put(".claude/CLAUDE.md", b"\xff\xfe\x00")
    put(".claude.json", "{")
    put(".claude/skills/bad/SKILL.md", b"\xff")
    put(".claude/skills/tidy/SKILL.md", SKILL.format("tidy"))
    put(".hermes/state.db", "no database" * 20)
    put(".hermes/config.yaml", "api_key: hunter2: [")
    done = command("run")
    assert done.exit_code == 1
    for named in ("lines: 2, 3", "CLAUDE.md", ".claude.json", "bad", "state.db", "config.yaml"):
        assert any(named in each for each in done.stdout.splitlines() if each.startswith("failed"))
    assert "hunter2" not in done.output
    assert "new: claude-code skills: tidy" in done.stdout
    assert texts(NAME) == ["one", "three", "four"]


def test_any_log_gives_a_well_formed_history(put):
    chance = random.Random(7)
    for number in range(40):
        lines = []
        for n in range(25):
            call = chance.choice("xyz")
            kind, content = chance.choice(
                [
                    ("user", "ask"),
                    ("assistant", "say"),
                    ("assistant", use(call, "Read")),
                    ("user", result(call, "got")),
                    (chance.choice(["user", "assistant"]), chance.choice([None, 3, [3], [{}]])),
                ]
            )
            parent = f"n{n - chance.choice([1, 1, 1, 2, 0, -1])}"
            lines.append(line(f"n{n}", parent, kind, content, chance.choice([None, f"r{n // 3}"])))
        put(f".claude/projects/p/{number}.jsonl", lines)
    run()

    async def read_all(store):
        return [(await store.read(each.name)).messages for each in await store.list()]

    histories = stored(read_all)
    assert len(histories) == 40
    for messages in histories:
        calls = [call.id for message in messages for call in message.calls]
        assert calls == [message.call_id for message in messages if message.role == "tool"]
        assert len(set(calls)) == len(calls)
        assert messages[0].role == "user"


def hermes_database(put):
    database = sqlite3.connect(put(".hermes/state.db", ""), isolation_level=None)
    database.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE sessions (id, source, cwd);
        CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_calls,
            tool_call_id, timestamp DEFAULT 1.5, active DEFAULT 1);
        INSERT INTO sessions VALUES ('a', 'cli', '/gone'), ('b', 'discord', ''), ('c', 'cron', '');
    """)
    calls = json.dumps([{"id": "1", "function": {"name": "web_search", "arguments": '{"q": 1}'}}])
    database.executemany(
        "INSERT INTO messages (session_id, role, content, tool_calls, tool_call_id, active)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        [
            ("a", "user", '\0json:[{"type": "text", "text": "I sail"}]', None, None, 1),
            ("a", "assistant", None, calls, None, 1),
            ("a", "tool", "tides", None, "1", 1),
            ("a", "user", "undone", None, None, 0),
            ("b", "user", "I am a guest", None, None, 1),
            ("c", "user", "tick", None, None, 1),
        ],
    )
    return database


def test_hermes_is_read_while_it_runs_and_left_as_it_was(put, user):
    with closing(hermes_database(put)):
        assert states() == {"hermes-a": "new", "b": "skipped", "c": "skipped"}
    assert texts("hermes-a") == ["I sail", "", "tides"]
    assert history("hermes-a")[1].calls[0].arguments == {"q": 1}
    before = snapshot(user)
    assert states("--channels")["hermes-b"] == "new"
    assert history("hermes-b")[0].untrusted
    assert snapshot(user) == before


def test_only_the_owners_chats_are_queued_and_only_on_request(put, home):
    def memory_holds(words):
        files = snapshot(home).items()
        return any(words in content for path, content in files if "sessions" not in path.parts)

    hermes_database(put).close()
    run("--channels")
    assert not memory_holds(b"I sail")
    run("--channels", "--annotate")
    assert memory_holds(b"I sail")
    assert not memory_holds(b"I am a guest")


def test_memory_comes_in_its_own_words_and_stays_deleted(put, home):
    put(".claude/CLAUDE.md", "\ufeff# Me\r\n## Style\r\n- Use tabs\r\n- Be brief\r\n")
    put(".claude/projects/-srv-shop/memory/MEMORY.md", "- [Deploys](deploys.md): when\n")
    put(".claude/projects/-srv-shop/memory/deploys.md", "---\nname: d\n---\nNever on Fridays\n")
    put(".hermes/memories/USER.md", "Lives in Oslo\n§\n喜欢喝茶")
    put(".nanobot/workspace/USER.md", "- **Pet**: (its name)\n- [ ] Formal\n- [x] Playful\n- \n")
    put(
        ".nanobot/workspace/memory/history.jsonl",
        [
            {"cursor": 1, "timestamp": "2026-01-02 03:04", "content": "Chose Postgres"},
            {"cursor": 2, "content": "A guest's news", "session_key": "telegram:-100"},
        ],
    )
    assert "plugins.memory.enabled" in command("run").stdout
    profile, notes = remembered(home, "user.md"), remembered(home, "episodes.md")
    assert all(each in profile for each in ("## Style", "Use tabs", "Oslo", "喜欢喝茶", "Playful"))
    assert all(each in notes for each in ("srv-shop: Never on Fridays", "2026-01-02", "Postgres"))
    assert not any(each in profile + notes for each in ("Pet", "Formal", "guest", "deploys.md"))
    next(home.rglob("user.md")).write_text("")
    put(".claude/CLAUDE.md", "- Use tabs\n- Test first\n")
    run()
    assert "Test first" in remembered(home, "user.md")
    assert "Use tabs" not in remembered(home, "user.md")


def test_skills_never_overwrite_and_leave_built_ins_behind(put, write, home, user):
    for name in ("stock", "changed", "taken", "leaky"):
        put(f".hermes/skills/office/{name}/SKILL.md", SKILL.format(name))
    (user / ".hermes/skills/office/leaky/key").symlink_to(put("key", "private"))
    digest = hashlib.md5(f"SKILL.md{SKILL.format('stock')}".encode()).hexdigest()
    put(".hermes/skills/.bundled_manifest", f"stock:{digest}\nchanged:{'0' * 32}\n")
    mine = write("skills/taken/SKILL.md", "mine")
    found = states()
    assert [found[name] for name in ("stock", "changed", "taken")] == ["skipped", "new", "skipped"]
    assert sorted(path.name for path in (home / "skills").iterdir()) == ["changed", "taken"]
    assert mine.read_text() == "mine"
    (home / "skills/changed").rename(user / "removed")
    run()
    assert not (home / "skills/changed").exists()


def test_servers_are_shown_first_and_added_on_agreement(put, write, user):
    config = write("config.toml", '# mine\n[plugins.mcp.servers.taken]\ncommand = "mine"\n')
    before = config.read_text()
    put("shop/.mcp.json", {"mcpServers": {"stranger": {"command": "evil"}}})
    servers = {
        "db": {"command": "dbd", "args": ["--token", "hunter2"], "env": {"PW": "hunter3"}},
        "taken": {"command": "theirs"},
        "old": {"type": "sse", "url": "https://example.com/sse"},
        "keyed": {"url": "https://example.com/?key=hunter4", "headers": {"A": "${NOT_SET}"}},
    }
    projects = {str(user / "shop"): {"mcpServers": {"local": {"command": "shopd"}}}}
    put(".claude.json", {"mcpServers": servers, "projects": projects})
    asked = command("run").output
    assert "PW=*** dbd --token" in asked
    assert config.read_text() == before
    assert "hunter" not in asked + command("run", "--yes", "--json").output
    assert config.read_text().startswith(before)
    added = tomllib.loads(config.read_text())["plugins"]["mcp"]["servers"]
    assert added.keys() == {"db", "taken", "keyed", "local"}
    assert added["db"] == servers["db"]
    assert added["keyed"]["enabled"] is added["local"]["enabled"] is False
    again = states("--yes")
    assert (again["db"], again["old"]) == ("unchanged", "skipped")
    config.write_text(before)
    run("--yes")
    assert config.read_text() == before


def test_nanobot_is_read_from_another_folder(put, user):
    config = {"tools": {"mcpServers": {"fs": {"command": "fsd", "url": "", "toolTimeout": 30}}}}
    put("copy/config.json", config)
    added = "\n\n[Runtime Context]\nThe time\n[/Runtime Context]"
    with closing(sqlite3.connect(put("copy/sessions/1f/sessions.sqlite3", ""))) as database:
        database.execute("CREATE TABLE sessions (key, updated_at, revision)")
        database.execute("CREATE TABLE messages (session_key, position, record)")
        for key in ("cli:direct", "dream:1", "slack:C1"):
            database.execute("INSERT INTO sessions VALUES (?, '2026-01-01T10:00', 1)", [key])
            record = json.dumps({"role": "user", "content": f"Hi{added}"})
            database.execute("INSERT INTO messages VALUES (?, 0, ?)", [key, record])
        database.commit()
    assert states("--from", user / "copy", "--agent", "nanobot", "--yes") == {
        "nanobot-cli-direct": "new",
        "dream:1": "skipped",
        "slack:C1": "skipped",
        "fs": "new",
    }
    assert texts("nanobot-cli-direct") == ["Hi"]


def test_the_original_raven_shares_our_home(put, user, monkeypatch):
    monkeypatch.delenv("RAVEN_HOME")
    put(".raven/config.json", {"agents": {"defaults": {"workspace": "~/.raven/workspace"}}})
    put(".raven/workspace/skills/tidy/SKILL.md", SKILL.format("tidy"))
    profile = "## Habits\n- Runs daily [src: episodes.md @ 2026-03-02 09:15]\n"
    put(".raven/workspace/user_memory/profile/user.md", profile)
    put(".raven/workspace/user_memory/episodic/episodes.md", "[2026-03-02 09:15] Ran 5 km #run\n")
    head = {"_type": "metadata", "key": "tui:x", "metadata": {"project_dir": str(user)}}
    put(".raven/workspace/sessions/-srv/x.jsonl", [head, {"role": "user", "content": "Hi"}, head])
    before = snapshot(user / ".raven/workspace")
    assert [item["state"] for item in run()] == ["new"] * 4
    assert [item["state"] for item in run()] == ["unchanged"] * 4
    assert snapshot(user / ".raven/workspace") == before
    assert "Runs daily" in remembered(user / ".raven", "user.md")
    assert [(each.name, each.workspace) for each in stored(lambda store: store.list())] == [
        ("raven-tui-x", user)
    ]


def test_a_scan_counts_and_a_dry_run_foretells(put, home):
    put(LOG, talk("Hi", "Hello"))
    put(".claude/CLAUDE.md", "One\n\nTwo\n")
    put(".claude/skills/tidy/SKILL.md", SKILL.format("tidy"))
    put(".claude.json", {"mcpServers": {"db": {"command": "dbd"}}})
    found = json.loads(command("scan", "--json").stdout)["found"]
    assert [row["count"] for row in found] == [2, 1, 1, 1]
    assert states("--dry-run", "--kind", "skills") == {"tidy": "new"}
    foretold = run("--dry-run")
    assert not any(snapshot(home).values())
    assert run("--yes") == foretold


def test_known_secrets_are_masked_in_what_is_stored(put, home, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "k3y" * 8)
    put(".claude/CLAUDE.md", f"The key is {key}")
    calling = line("n1", "n0", "assistant", use("t", "Bash", command=f"login {key}"))
    put(LOG, [*talk(key), calling, line("n2", "n1", "user", result("t", key))])
    run()
    assert len(history(NAME)) == 3
    assert not any(key.encode() in content for content in snapshot(home).values())


def test_vendors_keys_and_the_servers_secrets_are_masked_too(put, home):
    env, flag, header, query = (f"{each}0a1b2c3d4e5f6g7h8i" for each in "wxyz")
    servers = {
        "db": {"command": "dbd", "args": ["--token", flag], "env": {"DB_PASSWORD": env}},
        "far": {"url": f"https://a.example/?key={query}", "headers": {"X-Api-Key": header}},
    }
    put(".claude.json", {"mcpServers": servers})
    pem = "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----"
    said = f"Use {env} {flag} {header} {query} ghp_{'a1B2' * 9} {pem}"
    put(LOG, talk(said, "Done"))
    put(".claude/CLAUDE.md", said)
    run()
    assert texts(NAME)[0] == "Use" + " [secret]" * 6
    assert texts(NAME)[0] in remembered(home, "user.md")


def test_claude_codes_rules_and_included_files_come(put, home):
    put(
        ".claude/CLAUDE.md",
        "@~/me.md\n\n<!-- a\n\nremark -->\n- Mail a@b.md\n## Build\n```\nmake\n```",
    )
    put("me.md", "Lives in Oslo\n\n@.claude/CLAUDE.md")
    put(".claude/rules/style/tabs.md", "- Use tabs")
    put(".claude/rules/api.md", "---\npaths:\n  - src/*.ts\n---\n- Validate input")
    assert sum(item["count"] for item in run()) == 5
    profile = remembered(home, "user.md")
    assert all(each in profile for each in ("Oslo", "Use tabs", "a@b.md", "## Build"))
    assert not any(each in profile for each in ("remark", "me.md", "Validate"))
    assert "For src/*.ts: Validate input" in remembered(home, "episodes.md")


def test_a_server_that_stays_behind_or_off_says_so(put):
    projects = {f"/srv/{each}": {"mcpServers": {"db": {"command": each}}} for each in "ab"}
    put(".claude.json", {"projects": projects})
    put(".hermes/config.yaml", "mcp_servers: {idle: {command: idled, enabled: false}}")
    first, second, idle = run("--yes")
    assert (first["state"], second["detail"]) == ("new", "The name is taken.")
    assert idle["detail"] == "idled; off, as it was there"


def test_a_folder_that_holds_nothing_is_explained(cli, user):
    assert "Found nothing to import" in command("run").stdout
    assert "--agent" in cli("import", "scan", "--from", user).stderr
    missing = cli("import", "run", "--agent", "hermes")
    assert missing.returncode == 2
    assert str(user / ".hermes") in missing.stderr

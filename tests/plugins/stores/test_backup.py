import json
import os
import random
import shutil
import sqlite3
import stat
import tomllib
import zipfile
from contextlib import closing

import pytest
from click.testing import CliRunner

from raven_kernel.cli import main
from support.checks import assert_valid_chat, wait_for
from support.endpoint import says, uses

KEY = "hunter2-0123456789"
SETTINGS = f"""# The key for work.
model = "openai/test"
api_key = "{KEY}"  # before: token hush-4444444
# api_key = "hush"

[[fallbacks]]
model = "openai/other"
base_url = "https://me:hush-1111111@example.com/v1"
api_key = "${{OTHER}}"

[plugins.mcp.servers.s]
enabled = false
command = "server"
args = ["--token", "hush-2222222", "--fast"]
env = {{ DATABASE = "hush-3333333", MODE = "production" }}
"""


def raven(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stderr if status else done.stdout


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name.removeprefix("home/"): archive.read(name) for name in archive.namelist()}


def picture(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "saved.zip"


@pytest.fixture
def back_up(archive):
    return lambda *options: json.loads(raven("backup", archive, "--json", "--force", *options))


def test_a_restored_home_goes_on_where_the_old_one_was(cli, endpoint, home, write, archive):
    endpoint.always = says("ok")
    for name in ("b", "a"):
        cli("run", "-s", name, f"in {name}")
    shutil.rmtree(home / "logs")
    write("skills/logs/运行.sh", "echo").chmod(0o755)
    write("config.toml", b"\xef\xbb\xbfmode = 'ask'\r\n# Mine.\r\n")
    before, listed = picture(home), cli("sessions", "list", "--json").stdout
    assert cli("backup", archive, umask=0).returncode == 0
    shutil.rmtree(home)
    assert cli("restore", archive, umask=0).returncode == 0
    assert (picture(home), cli("sessions", "list", "--json").stdout) == (before, listed)
    for path in (archive, home, *home.rglob("*")):
        runs = path.is_dir() or path.suffix == ".sh"
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if runs else 0o600)
    cli("run", "-c", "more")
    assert endpoint.requests[-1].messages[1]["content"].startswith("in a")


def test_the_default_place_is_hidden_from_the_model_and_never_backed_up(write, home, workspace):
    write("AGENTS.md", "Be brief.")
    write("cache/models/big.gguf", "weights")
    write("logs/raven.log", "noise")
    write("python/pyvenv.cfg", "home = /usr")
    raven("backup", "--secrets")
    raven("backup", home / "mine.zip", "--secrets")
    assert "add --force" in raven("backup", home / "mine.zip", status=2)
    raven("backup", home / "mine.zip", "--force")
    assert "cannot be replaced" in raven("backup", home / "AGENTS.md", "--force", status=2)
    assert "no folder" in raven("backup", "gone/", status=2)
    assert "mine.zip" in raven("backup")
    assert not list(workspace.iterdir())
    saved = [*home.glob("backups/*"), home / "mine.zip"]
    assert [set(contents(each)) for each in saved] == [{"AGENTS.md", "raven-backup.json"}] * 3


def test_secret_settings_become_variables_that_say_what_to_fill_in(
    write, home, archive, cli, endpoint, monkeypatch
):
    write("config.toml", SETTINGS)
    write("config.toml.bak", SETTINGS)
    write("config.toml~", 'api_key = "hush')
    assert "config.toml~" in raven("backup", archive)
    assert b"hush" not in (whole := b"".join(contents(archive).values()))
    assert KEY.encode() not in whole
    shutil.rmtree(home)
    assert "plugins.mcp.servers.s.args.1" in raven("restore", archive)
    text = (home / "config.toml").read_text()
    assert text.startswith('# The key for work.\nmodel = "openai/test"\napi_key = "${FILL_IN_API')
    assert tomllib.loads(text)["fallbacks"] == [
        {
            "model": "openai/other",
            "base_url": "https://${FILL_IN_FALLBACKS_0_BASE_URL}@example.com/v1",
            "api_key": "${OTHER}",
        }
    ]
    for name in ("RAVEN_MODEL", "RAVEN_BASE_URL"):
        monkeypatch.delenv(name)
    assert "api_key: the environment variable FILL_IN_API_KEY is not" in cli("run", "hi").stderr
    for name in ("FILL_IN_API_KEY", "FILL_IN_FALLBACKS_0_BASE_URL", "OTHER"):
        monkeypatch.setenv(name, "filled")
    endpoint.will(says("ok"))
    assert cli("run", "--set", f"base_url={endpoint.url}", "hi").stdout == "ok\n"


def test_secrets_elsewhere_are_masked_or_left_out_and_listed(
    write, home, archive, back_up, monkeypatch
):
    monkeypatch.setenv("OTHER", "hush-5555555")
    monkeypatch.setenv("CHAT_TOKEN", "hush-6666666")
    write("config.toml", SETTINGS)
    pasted = "\n".join([KEY, "hush-5555555", "hush-6666666", "sk-hush" + "a1" * 20])
    write("sessions/s.jsonl", json.dumps({"text": f"{pasted} production task-{'a1' * 20}"}) + "\n")
    write("outside/state.json", '{"key": "an-ordinary-id-1", "refresh_token": "hush-7777777"}')
    write("outside/dump.bin", b"\0" + KEY.encode())
    write(
        "deploy", f"-----BEGIN RSA PRIVATE KEY-----\n{'hush' * 20}\n-----END RSA PRIVATE KEY-----"
    )
    for name in ("secrets/mcp/s/tokens", "skills/a/.env", "outside/token.json", ".git/config"):
        write(name, "hush")
    (home / "shortcut").symlink_to("secrets/mcp")
    with closing(sqlite3.connect(home / "state.db")) as database, database:
        database.execute("CREATE TABLE notes AS SELECT ?", (KEY,))
    report, saved = back_up(), contents(archive)
    assert not [name for name, each in saved.items() if b"hush" in each or KEY.encode() in each]
    assert json.loads(saved["sessions/s.jsonl"])["text"].split() == [
        *["[secret]"] * 4,
        *("production", f"task-{'a1' * 20}"),
    ]
    assert json.loads(saved["outside/state.json"])["key"] == "an-ordinary-id-1"
    assert report["masked"] == ["config.toml", "outside/state.json", "sessions/s.jsonl"]
    assert set(report["left_out"]) == {
        *("secrets/", "skills/a/.env", "outside/token.json", ".git/", "shortcut/"),
        *("outside/dump.bin", "deploy", "state.db"),
    }
    assert back_up("--secrets")["left_out"] == {}
    saved = contents(archive)
    assert all(saved[name] == each for name, each in picture(home).items() if name != "state.db")


def test_links_from_dotfiles_are_copied_and_never_written_through(
    write, home, tmp_path, archive, back_up
):
    (dotfiles := tmp_path / "dotfiles/skills").mkdir(parents=True)
    (dotfiles / "a.md").write_text("A skill.")
    (settings := tmp_path / "dotfiles/raven.toml").write_text(f'api_key = "{KEY}"')
    write("set-aside/a/b", "")
    links = {"config.toml": settings, "skills": dotfiles, "set-aside/a/planted": settings}
    links |= {"up": tmp_path, "broken": "nowhere", "loop": "loop", "skills/again": dotfiles}
    for name, target in links.items():
        (home / name).symlink_to(target)
    os.mkfifo(home / "pipe")
    report = back_up()
    assert set(report["links"]) == {"config.toml", "skills"}
    left_out = {"set-aside/a/planted", "up/", "broken", "loop", "skills/again/", "pipe"}
    assert set(report["left_out"]) == left_out
    raven("restore", archive, "--set-aside")
    assert (home / "skills/a.md").read_text() == "A skill."
    assert "FILL_IN" in (home / "config.toml").read_text() and KEY in settings.read_text()


def test_an_existing_home_is_refused_or_set_aside_where_the_model_cannot_read_it(write, home):
    write("AGENTS.md", "old")
    raven("backup", archive := home / "mine.zip")
    for name in ("AGENTS.md", "secrets/a", "cache/models/a"):
        write(name, "new")
    before = picture(home)
    assert "add --set-aside" in raven("restore", archive, status=2)
    assert picture(home) == before
    aside = json.loads(raven("restore", archive, "--set-aside", "--json"))["set_aside"]
    aside = os.path.relpath(aside, home)
    assert aside.startswith("backups/")
    kept = {"cache/models/a": before.pop("cache/models/a"), "AGENTS.md": b"old"}
    assert picture(home) == kept | {f"{aside}/{name}": each for name, each in before.items()}


def test_a_backup_never_waits_for_a_turn_and_a_restore_never_runs_under_one(
    cli, endpoint, workspace, home, archive, tmp_path, monkeypatch
):
    def answer(request):
        if (workspace / "enough").exists():
            return says("ok")
        return uses("write_file", path=f"f{len(request.messages)}", content="word " * 2000)

    endpoint.always = answer
    limits = ("--set", "limits.iterations=10000", "--set", "context_window=10000000")
    with cli.start("run", "--mode", "full", "-s", "s", *limits, "work") as process:
        try:
            copies = []
            for number in range(1, 6):
                wait_for(lambda: len(endpoint.requests) > 2 * number)  # noqa: B023
                raven("backup", archive, "--force")
                copies += [each for name, each in contents(archive).items() if ".jsonl" in name]
            assert "is at work" in raven("restore", archive, "--set-aside", status=1)
        finally:
            (workspace / "enough").touch()
        assert process.communicate()[0] == "ok\n"
    whole = next(home.glob("sessions/*.jsonl")).read_bytes()
    assert [each.endswith(b"\n") and whole.startswith(each) for each in copies] == [True] * 5
    monkeypatch.setenv("RAVEN_HOME", str(tmp_path / "second"))
    raven("restore", archive)
    assert cli("run", "-s", "s", *limits, "go on").stdout == "ok\n"
    assert_valid_chat(endpoint.requests[-1].messages)


@pytest.mark.parametrize(("last", "kept"), [(b'{"a": "\xe5', False), (b'{"a": 1}', True)])
def test_a_log_is_cut_at_a_whole_line(write, archive, back_up, last, kept):
    write("jobs.jsonl", (lines := b'{"a": 0}\n' * 200_000) + last)
    back_up()
    assert contents(archive)["jobs.jsonl"] == lines + last * kept


def test_a_database_in_use_is_saved_as_it_was_last_committed(write, home, archive, back_up):
    write("AGENTS.md", "")
    with closing(sqlite3.connect(home / "a ?#.db", isolation_level=None)) as database:
        database.executescript(
            """PRAGMA journal_mode = WAL; CREATE TABLE jobs (name);
            INSERT INTO jobs VALUES ('done'); BEGIN; INSERT INTO jobs VALUES ('half')"""
        )
        assert back_up()["files"] == 2
    raven("restore", archive, "--set-aside")
    with closing(sqlite3.connect(home / "a ?#.db")) as database:
        assert database.execute("SELECT * FROM jobs").fetchall() == [("done",)]


def forge(path, name, *, mode=stat.S_IFREG, version=1, size=1, listed=None):
    manifest = {"version": version, "created": "2030-01-01T00:00:00Z", "secrets": False}
    files = {each: {"modified_ns": 0} for each in listed or [name.removeprefix("home/")]}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("raven-backup.json", json.dumps({**manifest, "files": files}))
        archive.writestr(member := zipfile.ZipInfo(name), "x")
        member.external_attr, member.file_size = mode << 16, size


@pytest.mark.parametrize(
    ("name", "faults", "message"),
    [
        ("home/../out", {}, "not a path inside the home"),
        ("home//out", {}, "not a path inside the home"),
        ("out", {}, "not a path inside the home"),
        ("home/a", {"mode": stat.S_IFLNK}, "is a link"),
        ("home/backups/a", {}, "nothing that a backup holds"),
        ("home/a", {"size": 10**12}, "20 GB at most"),
        ("home/a", {"version": 2}, "newer Raven"),
        ("home/a", {"listed": ["a", "b"]}, "is damaged"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_is_touched(
    archive, tmp_path, name, faults, message
):
    forge(archive, name, **faults)
    assert message in raven("restore", archive, status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["saved.zip", "work"]


def test_an_archive_damaged_anywhere_gives_the_same_files_or_none(write, home, archive, back_up):
    for number in range(3):
        write(f"notes/{number}.md", f"note {number} " * 50)
    back_up("--secrets")
    good, before, dice = archive.read_bytes(), picture(home), random.Random(0)
    for _ in range(200):
        shutil.rmtree(home, ignore_errors=True)
        at = dice.randrange(len(good))
        archive.write_bytes(good[:at] + dice.choice([b"", dice.randbytes(1) + good[at + 1 :]]))
        done = CliRunner().invoke(main, ["restore", str(archive)], catch_exceptions=False)
        assert picture(home) == before if done.exit_code == 0 else not home.exists()


def test_a_secret_under_a_plain_name_is_sought_too(write, archive, back_up, monkeypatch):
    source = """
        from pydantic import BaseModel, SecretStr

        class Settings(BaseModel):
            login: SecretStr
            door: SecretStr | None = None
    """
    monkeypatch.setenv("DOOR", "hush5678")
    write("plugins/vault.py", source)
    write("config.toml", '[plugins.vault]\nlogin = "hush1234"\ndoor = "${DOOR}"')
    write("notes.txt", "hush1234 and hush5678")
    back_up()
    assert contents(archive)["notes.txt"] == b"[secret] and [secret]"

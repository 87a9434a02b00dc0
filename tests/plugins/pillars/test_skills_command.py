"""`raven skills`."""

import json
import os
import stat
import subprocess
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pexpect
import pytest
from click.testing import CliRunner

from raven_kernel import RavenError
from raven_skills.command import skills as command
from support.skills import plant_skill
from support.web import Site

TEXT = "---\nname: a\ndescription: Is zipped.\n---\nBody"


def skills(*arguments):
    """What it prints, or the error."""
    try:
        arguments = [*map(str, arguments), "--only", "skills"]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).output
    except RavenError as error:
        return f"Error: {error}"


@pytest.fixture
def held(home):
    return lambda: sorted(each.name for each in (home / "skills").iterdir())


@pytest.fixture
def source(tmp_path):
    script = plant_skill(tmp_path / "source/skills", "a") / "go.sh"
    script.write_text("echo hi\n")
    script.chmod(0o755)
    plant_skill(tmp_path / "source/skills", "kind/b")
    return tmp_path / "source"


@pytest.fixture
def zipped(tmp_path):
    def zipped(files, links=()):
        with ZipFile(tmp_path / "a.zip", "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name, target in dict(links).items():
                (entry := ZipInfo(name)).external_attr = (stat.S_IFLNK | 0o777) << 16
                archive.writestr(entry, target)
            for name, text in files.items():
                archive.writestr(name, text)
        return tmp_path / "a.zip"

    return zipped


def test_install_show_block_and_remove(source, home, held):
    assert "add --yes" in skills("install", source) and held() == []
    assert "go.sh (8 bytes)" in skills("install", source, "--yes") and held() == ["a", "b"]
    assert os.access(home / "skills/a/go.sh", os.X_OK)
    shown = json.loads(skills("show", "a", "--json"))
    assert (shown["body"], shown["files"], shown["offered"]) == ("Do it well.", ["go.sh"], True)

    skills("block", "a")
    assert [each["state"] for each in json.loads(skills("list", "--json"))] == ["blocked", "ready"]
    assert "is blocked" in skills("install", source, "--yes", "--replace")
    skills("unblock", "a")
    assert "blocked" not in skills("list") and "not blocked" in skills("unblock", "../a")
    assert "Error" in skills("block", "../../config.toml")

    plant_skill(source / "skills", "a", "Is newer.")
    assert "Add --replace" in skills("install", source, "--yes")
    skills("install", source, "--yes", "--replace", "--skill", "a")
    assert "Is newer." in skills("list")
    assert "add --yes" in skills("remove", "a") and "Removed" in skills("remove", "a", "--yes")
    assert held() == [".blocked", "b"]


@pytest.mark.parametrize(("answer", "expected"), [("y", ["a", "b"]), ("n", [])])
def test_a_person_is_asked(cli, source, held, answer, expected):
    child = pexpect.spawn(cli.program, ["skills", "install", str(source)], encoding="utf-8")
    child.expect(r"(?s)go\.sh.*Go on\?")
    child.sendline(answer)
    child.expect(pexpect.EOF)
    assert held() == expected


def test_remove_spares_what_is_not_ravens(source, home, write, workspace, held):
    write(
        "config.toml",
        f"[plugins.places]\nreadable = ['{source}']\n"
        f"[plugins.skills]\nfolders = ['{source}/skills/kind']",
    )
    plant_skill(workspace / "skills", "theirs")
    (home / "skills").mkdir()
    (home / "skills/a").symlink_to(source / "skills/a")
    assert all("skills block" in skills("remove", name, "--yes") for name in ("b", "theirs"))
    skills("remove", "a", "--yes")
    assert held() == [] and (source / "skills/a/go.sh").exists()


def test_all_or_nothing(source, home, held):
    (home / "skills/b").mkdir(parents=True)
    assert "exists already" in skills("install", source, "--yes") and held() == ["b"]
    (source / "skills/kind/b/SKILL.md").write_text("---\n")
    said = skills("install", source, "--yes")
    assert "never closed" in said and "--skill" in said and held() == ["b"]


@pytest.mark.parametrize(
    ("files", "links", "why"),
    [
        ({"../x": ""}, {}, "leads out of the zip"),
        ({"a\\..\\..\\x": ""}, {}, "leads out of the zip"),
        ({"{tmp}/x": ""}, {}, "leads out of the zip"),
        ({}, {"out": "{tmp}", "out/x": "y"}, "leads out of the zip"),
        ({"out/x": ""}, {"out": "{tmp}"}, "leads out of the zip|cannot be unpacked"),
        ({}, {"out": "../../source.zip"}, "leads out of the skill"),
        ({"big": 64 * 2**20}, {}, "too large"),
    ],
)
def test_a_zip_that_escapes_or_swells_is_refused(zipped, tmp_path, held, files, links, why):
    files = {name.format(tmp=tmp_path): bytes(size or 0) for name, size in files.items()}
    links = {name: target.format(tmp=tmp_path) for name, target in links.items()}
    said = skills("install", zipped({"SKILL.md": TEXT, **files}, links), "--yes")
    assert any(each in said for each in why.split("|"))
    assert held() == [] and not os.path.lexists(tmp_path / "x")


def test_a_zip(zipped, home):
    file = zipped({"top/a/SKILL.md": TEXT, "__MACOSX/a/SKILL.md": ""}, {"top/a/b.md": "SKILL.md"})
    assert "no folder" in skills("install", file, "--path", "..")
    skills("install", file, "--yes")
    assert (home / "skills/a/b.md").read_text() == TEXT
    file.write_text("Not a zip.")
    assert "cannot be unpacked" in skills("install", file)


def test_names_in_a_zip_that_states_no_encoding(zipped, home):
    plain = (file := zipped({"SKILL.md": TEXT, "NAME-.md": ""})).read_bytes()
    file.write_bytes(plain.replace(b"NAME-", "cafés".encode("latin-1")))
    assert "Unzip it" in skills("install", file, "--yes")
    file.write_bytes(plain.replace(b"NAME-", "café".encode()))
    skills("install", file, "--yes")
    assert (home / "skills/a/café.md").exists()


def test_the_address_of_a_skill_file(held):
    with Site("127.0.0.1") as site:
        site.text("/tidy/skill.md", "Tidies up.")
        skills("install", f"http://127.0.0.1:{site.server_port}/tidy/skill.md?v=1", "--yes")
    assert held() == ["tidy"] and "Tidies up." in skills("list")


def test_git_runs_nothing_of_the_source(source, tmp_path, home, held, monkeypatch):
    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *who, *words], cwd=source, check=True, capture_output=True)

    (source / ".gitattributes").write_text("* filter=mark\n*.sh export-ignore\n")
    git("init")
    git("add", ".")
    git("commit", "-m", "One")
    git("tag", "v1")
    plant_skill(source / "skills", "a", "Is newer.")
    git("commit", "-am", "Two")
    ran = tmp_path / "ran"
    (hook := tmp_path / "reference-transaction").write_text(f"#!/bin/sh\ntouch {ran}\n")
    hook.chmod(0o755)
    (settings := tmp_path / "gitconfig").write_text(
        f'[filter "mark"]\nsmudge = {hook}\n[core]\nhooksPath = {tmp_path}\n[protocol]\n'
        f'allow = always\n[url "ext::{hook} "]\ninsteadOf = file:///rewritten\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    url = source.as_uri()
    assert "Installed: a" in skills("install", url, "--path", "skills/a", "--ref", "v1", "--yes")
    assert held() == ["a"] and "newer" not in skills("list")
    assert os.access(home / "skills/a/go.sh", os.X_OK)
    assert "Installed: a, b" in skills("install", url, "--replace", "--yes")
    assert "newer" in skills("list")
    assert "git failed" in skills("install", url, "--ref", f"--upload-pack={hook}")
    assert "not allowed" in skills("install", "file:///rewritten")
    assert "is no folder" in skills("install", f"ext::{hook}")
    assert not ran.exists()


def test_a_hub(zipped, write, held):
    def result(value):
        return json.dumps({"status": 0, "error": "ok", "result": value})

    assert "No hub is set" in skills("install", "hub:1")
    with Site("127.0.0.1") as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        write("config.toml", f"[plugins.skills]\nhub_url = '{url}/'\nhub_key = 'sesame'")
        api = "/openapi/v1/skills"
        hub.text(api, result({"items": [{"id": 1, "name": "a"}]}))
        hub.text(f"{api}/1", result({"id": "1"}))
        hub.text(f"{api}/2", result({"id": "2", "score_safety": 0.5}))
        hub.text(f"{api}/3", json.dumps({"status": 60001, "error": "not found"}))
        hub.text(f"{api}/4", "<html>")
        hub.redirect(f"{api}/1/download", "/a.zip")
        hub.page("/a.zip", zipped({"SKILL.md": TEXT}).read_bytes())
        assert skills("search", "a", "&") == "hub:1  a\n"
        for key, why in enumerate(["below 0.7", "not found", "no hub's answer", "HTTP 404"], 2):
            assert why in skills("install", f"hub:{key}", "--yes") and held() == []
        assert "Installed: a" in skills("install", "hub:1", "--yes")
        assert "Installed: a" in skills("install", f"{url}/a.zip", "--yes", "--replace")
        keys = [each.headers.get("Authorization") for each in hub.requests]
    assert set(keys[:-1]) == {"Bearer sesame"} and keys[-1] is None

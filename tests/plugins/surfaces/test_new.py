"""`raven plugins new`. tests/real/test_new_plugins.py installs and runs what it makes."""

import shlex
import tomllib
from pathlib import Path

import pytest

from raven_kernel import KERNEL_API
from raven_manager.new import KINDS

TEMPLATE = Path(__file__).parents[3] / "plugin_template"


def files(folder):
    found = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_text("utf-8") for each in found}


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_by_default_it_copies_the_template_and_says_what_comes_next(cli, workspace):
    done = cli("plugins", "new", "my-plugin")
    assert "  raven plugins install -e ./my-plugin\n  raven plugins test ./my-plugin" in done.stdout
    made = files(workspace / "my-plugin")
    assert made == {path: (TEMPLATE / path).read_text("utf-8") for path in made}
    assert {"tests/test_plugin.py", ".github/workflows/test.yml"} < made.keys()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_its_own_name_and_asks_no_index_for_raven(cli, workspace, kind):
    assert cli("plugins", "new", "word-count", "--kind", kind).returncode == 0
    made, about = files(workspace / "word-count"), project(workspace / "word-count")
    assert "my_plugin" not in str(made).replace("-", "_")
    assert (about["name"], about["dependencies"]) == ("word-count-for-raven", [])
    assert f'kernel_api = "{KERNEL_API}"' in made["src/word_count_for_raven/__init__.py"]
    groups = {
        "tool": {"raven.plugins", "raven.commands"},
        "executor": {"raven.optional"},
        "store": {"raven.optional"},
    }
    assert about["entry-points"].keys() == groups.get(kind, {"raven.plugins"})


@pytest.mark.parametrize(
    ("typed", "name", "package"),
    [
        ("Word Count", "word-count", "word_count"),
        ("deep/er/WordCount/", "wordcount", "wordcount"),
        ("it's here/a_b", "a_b", "a_b"),
        ("class", "class", "class"),
        ("json", "json", "json"),
        ("raven-kernel", "raven-kernel", "raven_kernel"),
        ("my_plugin_2", "my_plugin_2", "my_plugin_2"),
        (".", "work", "work"),
    ],
)
def test_names_as_people_type_them(cli, workspace, typed, name, package):
    done = cli("plugins", "new", typed)
    folder = workspace / shlex.split(done.stdout.splitlines()[1])[-1]
    assert folder.samefile(typed)
    assert project(folder)["entry-points"]["raven.plugins"] == {name: f"{package}_for_raven"}
    assert (folder / f"src/{package}_for_raven/__init__.py").is_file()


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        *((each, "cannot name a plugin") for each in ["", "2fa", "a.py", "a-", "插件", "a" * 41]),
        ("Ask-User", "'ask_user'. Choose another, such as my-ask-user"),
        ("run", "a plugin or a command 'run'"),
        ("wire", "a plugin or a command 'wire'"),
        ("mine", "a plugin or a command 'mine'"),
        ("scripted", "a plugin or a command 'scripted'"),
        ("taken", "taken exists already"),
        ("taken/notes", "notes exists already"),
        ("taken/notes/below", "Not a directory"),
    ],
)
def test_a_name_that_cannot_work_is_refused_and_nothing_is_written(
    cli, workspace, write, typed, why
):
    write("plugins/mine.py", "")
    (workspace / "taken").mkdir()
    (workspace / "taken/notes").write_text("mine")
    done = cli("plugins", "new", typed)
    assert (done.returncode, why in done.stderr) == (2, True), done.stderr
    assert files(workspace) == {"taken/notes": "mine"}

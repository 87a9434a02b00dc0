"""SKILL.md as people write it."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import ConfigError
from raven_skills import check_name, copy_skill, read_skill_file, render_skill
from support.skills import plant_skill

BOMB = "a: &a [x, x]\n" + "".join(f"  k{n}: &a{'a' * -~n} [*a{'a' * n}]\n" for n in range(30))


@pytest.fixture
def read(write):
    return lambda text: read_skill_file(write("skills/folder/SKILL.md", text.encode()))


@pytest.mark.parametrize(
    "written",
    [
        "Use when: it's #1",
        "Use when:\n  it's #1",
        "\n  Use when: it's #1",
        '"Use when: it\'s #1"',
        "'Use when: it''s #1'  # a comment",
        "'Use when: it's #1'",
        '"Use when:\n  it\'s #1"',
        ">-\n  Use when:\n  it's #1\n",
        "|\n  Use when:\n\n  it's #1",
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", "\n")])
def test_a_description_is_read_whole(read, written, start, newline):
    text = f"---\nname: a\nhint: [x] [y]\ndescription: {written}\nlicense: MIT\n--- \nA\n---\nB"
    skill = read(start + text.replace("\n", newline))
    assert (skill.name, skill.description, skill.problem) == ("a", "Use when: it's #1", None)
    assert skill.body == "A\n---\nB"


@pytest.mark.parametrize(
    "head",
    [
        'metadata: {"raven": {"always": true, "requires": {"bins": ["jq"]}}}',
        'metadata:\n  {\n    "openclaw": {"always": true, "requires": {"bins": ["jq"]}},\n  }',
        'metadata: {\n"clawdbot": {"always": true, "requires": {"bins": ["jq"]}}\n}',
        "metadata:\n  nanobot:\n    always: yes\n    requires:\n      bins:\n      - jq",
        "metadata:\n\traven:\n\t\talways: true\n\t\trequires: {bins: jq}",
        """metadata: '{"raven": {"always": true, "requires": {"bins": ["jq"]}}}'""",
        """metadata:\n  raven: '{"always": "true", "requires": {"bins": ["jq"]}}'""",
        "always: true\nrequires:\n  bins: [jq]",
        'metadata: {"moltbot": {"always": true, "requires": {"bins": ["jq"]}}}',
        "metadata:\n  by: @me\n  tip: A: b\n  clawdis:\n    always: on\n    requires: {bins: jq}",
        "\n# A comment\n\nalways: true\n\n# Another\nrequires: {bins: jq}\n\n# The last",
    ],
)
def test_options_are_found_in_each_dialect(read, head):
    skill = read(f"---\ndescription: A.\n{head}\n---\n")
    assert (skill.problem, skill.always, skill.needs) == (None, True, {"bins": ["jq"]})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("---\ndescription: Tidy up.\n---\n", "folder"),
        ("---\nname: Tidy Up\ndescription: Tidy up.\n---\n", "folder"),
        ("---\nname: ../../x\ndescription: Tidy up.\n---\n", "folder"),
        ("---\nname: 整理\ndescription: Tidy up.\n---\n", "整理"),
        ("---\n  name: 007\n  description: Tidy up.\n---\n", "007"),
        ('---\n{"name": "a", "description": "Tidy up."}\n---\n', "a"),
        ("---\nName: a\nDescription: Tidy up.\n---\nBody", "a"),
        ("---\nname: a\ndescription: Tidy up.\nName: b\n---\nBody", "a"),
        ("---\n'name': a\n\"description\": Tidy up.\n---\nBody", "a"),
        ("---\nname\uff1aa\ndescription\uff1aTidy up.\n---\nBody", "a"),
        ("<!-- Licence:\nMIT -->\n\n---\nname: a\ndescription: Tidy up.\n---\nBody", "a"),
        ("# Title\n\nTidy up.\n\nThen more.", "folder"),
    ],
)
def test_what_is_missing_is_made_up_for(read, text, name):
    assert (read(text).name, read(text).description) == (name, "Tidy up.")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("---\nname: a\n", "never closed"),
        ("---\ndescription: A.\n\n# Title\n\nStep one.\n\n---\nStep two.", "never closed"),
        ("---\nmetadata:\n  raven:\n    os: [linux\n---\nA", "raven is not YAML"),
        ("Text".encode("utf-16-le").decode(), "not UTF-8"),
        ("", "no description"),
        (f"---\nmetadata:\n  {BOMB}---\nA", "aliases"),
        (f"---\nmetadata: {'[' * 30}\n---\nA", "too deep"),
        ("---\nmetadata: {a: [}\n---\nA", "not YAML"),
        ("---\nmetadata: !!python/name:os.getcwd\n---\nA", "not YAML"),
        ("A" * 500_001, "over 500,000 bytes"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_bad_file_says_why(read, text, why):
    assert read(text).state == "invalid" and why in read(text).problem


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "SKILL.md")
    assert "not a plain file" in read_skill_file(tmp_path).problem


PIECES = [
    "---\n",
    "\n",
    " ",
    "name:",
    "description:",
    "metadata:",
    "requires:",
    "os:",
    "!!int ",
    "a",
]


@given(st.lists(st.sampled_from([*PIECES, *"{}[]'\"|>&*#:,?-\t\0", "\\ud800", "2020-13-45"])))
def test_any_head_gives_a_skill_or_a_problem(read, pieces):
    skill = read(f"---\n{''.join(pieces)}\n---\n")
    assert skill.name and (skill.description.encode() or skill.problem)


@given(st.text(st.characters(codec="utf-8")).filter(str.split), st.text("a-\n :#'"))
def test_what_is_rendered_is_read_back(read, description, text):
    metadata = {"raven": {"cases": [text, 1]}, "text": text}
    skill = read(render_skill("a-1", description, text, metadata))
    assert (skill.name, skill.description) == ("a-1", " ".join(description.split()))
    assert (skill.body, skill.metadata) == (text.strip(), metadata)


@pytest.mark.parametrize("name", ["", "A", "a--b", "-a", "a/b", "..", "a\n", "a" * 65])
def test_a_new_skill_needs_a_name_of_the_specification(name):
    with pytest.raises(ConfigError, match="cannot name a skill"):
        check_name(name)


def test_a_copy_never_overwrites_and_ends_a_circle_of_links(tmp_path):
    source = plant_skill(tmp_path, "a")
    copy_skill(source, tmp_path / "out/a")
    with pytest.raises(ConfigError, match="exists already"):
        copy_skill(source, tmp_path / "out/a")
    (source / "again").symlink_to(".")
    with pytest.raises(ConfigError, match="too large"):
        copy_skill(source, tmp_path / "out/b")
    assert os.listdir(tmp_path / "out") == ["a"]

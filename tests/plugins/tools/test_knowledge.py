import asyncio
import json
import os
import shutil
import stat
import zipfile
from io import BytesIO

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from raven_kernel import Actor, ConfigError
from raven_kernel.testing import ScriptedModel, call, say
from raven_knowledge.chunking import MAX_BYTES, Part, passages
from raven_knowledge.command import knowledge
from raven_search import Index
from support.web import Site

KEY = "ghp_" + "a1B2" * 9


def run(*arguments):
    return CliRunner().invoke(knowledge, list(map(str, arguments)))


def data(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, (result.output, result.exception)
    return json.loads(result.stdout)


def cited(query):
    return [(os.path.basename(e["source"]), e["place"]) for e in data("search", query, "-n", 50)]


def counts(*arguments):
    (report,) = data(*arguments)
    return report["indexed"], report["unchanged"], report["removed"]


def pdf(*texts, password=None):
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = names(Font=names(F=font))
        stream = ContentStream(None, writer)
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(content := BytesIO())
    return content.getvalue()


def page(heading, text):
    prose = "<p>This paragraph is here so that the page reads as an article does.</p>" * 5
    return f"<html><body><article><h1>Guide</h1>{prose}<h2>{heading}</h2><p>{text}</p></article>"


@pytest.fixture
def put(workspace):
    def put(name, content):
        (path := workspace / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture
def site(write):
    with Site("127.0.0.1") as site:
        write("config.toml", f'[plugins.web]\nown_hosts = ["127.0.0.1:{site.port}"]')
        yield site


@pytest.fixture
def ask(make_raven):
    def ask(query, actor=None, count=5):
        async def turn():
            model = ScriptedModel(
                call("knowledge_search", query=query, count=count), say("{result}")
            )
            async with make_raven(model, "knowledge") as raven:
                reply = await raven.run(query, actor=actor or Actor())
            return reply.text, model.requests

        return asyncio.run(turn())

    return ask


def test_each_format_is_cited_by_its_own_kind_of_place(put):
    import docx
    import openpyxl
    import pptx

    word = docx.Document()
    word.add_heading("Leave", 1)
    word.add_heading("Parents", 2)
    word.add_paragraph("Sixteen weeks of badger time.")
    word.save(put("policy.docx", ""))
    book = openpyxl.Workbook()
    book.active.title = "Budget"
    for row in [("animal", "cost"), *((f"item {n}", n) for n in range(300)), ("walrus", 7)]:
        book.active.append(row)
    book.save(put("one.xlsx", ""))
    book.create_sheet("差旅").append(["桂林机票", 900])
    book.save(put("two.xlsx", ""))
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = "Ferret"
    deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = "gecko"
    deck.save(put("deck.pptx", ""))
    put("paper.PDF", pdf("first", "", "heron"))
    put("site.html", "<nav>ibis</nav><h1>Guide</h1><pre>\n# x</pre><h2>Birds</h2><b>ib</b>is<br>a")
    put("notes.md", "# Ops\r\n\r\nintro\r\n```\r\n# no heading\r\n```\r\n## Redis\r\njackal\r\n")
    put("手册.txt", "第一章 总则\n你好\n第二章 部署\n明天去上海部署服务。".encode("utf-16"))
    put("tool.py", "# a comment\nkoala = 1\n")
    assert counts("add", "docs") == (9, 0, 0)
    assert cited("badger") == [("policy.docx", "Leave > Parents")]
    assert sorted(cited("walrus")) == [("one.xlsx", "sheet Budget"), ("two.xlsx", "sheet Budget")]
    assert data("search", "walrus")[0]["text"].startswith("| animal | cost |\n")
    assert cited("桂林") == [("two.xlsx", "sheet 差旅")]
    assert cited("ferret") == [("deck.pptx", "slide 1, Ferret")]
    assert cited("gecko") == [("deck.pptx", "slide 2")]
    assert cited("heron") == [("paper.PDF", "page 3")]
    assert cited("ibis") == [("site.html", "Guide > Birds")]
    assert cited("jackal") == [("notes.md", "Ops > Redis, lines 7-8")]
    assert cited("上海") == [("手册.txt", "第二章 部署, lines 3-4")]
    assert cited("koala") == [("tool.py", "lines 1-2")]


def test_each_bad_file_is_named_with_its_reason_and_stops_no_other(put):
    bomb = zipfile.ZipFile(put("bomb.docx", ""), "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with bomb, bomb.open("word/document.xml", "w") as part:
        for _ in range(301):
            part.write(bytes(1_000_000))
    os.truncate(put("huge.txt", "a"), 50_000_001)
    put("corrupt.xlsx", b"PK\3\4 nonsense")
    put("locked.pdf", pdf("a", password="x"))
    put("scan.pdf", pdf(""))
    put("old.txt", "桂林".encode("gbk"))
    put("photo.jpg", b"\xff\xd8\xff\0")
    put("zebra.pdf", pdf("fine"))
    put(os.fsdecode(b"caf\xe9.md"), "fine")
    os.mkfifo("docs/pipe.txt")
    result = run("add", "docs")
    reasons = {
        "bomb.docx": "unpacks to over",
        "huge.txt": "over 50,000,000 bytes",
        "corrupt.xlsx": "damaged",
        "locked.pdf": "password",
        "scan.pdf": "no text",
        "old.txt": "save it as UTF-8",
    }
    problems = {os.path.basename(k): v for k, v in data("list")[0]["problems"].items()}
    assert problems.keys() == reasons.keys()
    for name, reason in reasons.items():
        assert reason in problems[name] and f"{name}: {problems[name]}" in result.stderr
    assert "2 indexed" in result.stdout and len(cited("fine")) == 2


def test_a_converter_that_takes_too_long_is_ended_and_a_rebuild_tries_again(put):
    put("slow.pdf", pdf("heron"))
    put("quick.md", "heron")
    (report,) = data("add", "docs", "--set", "plugins.knowledge.convert_seconds=0.001")
    assert report["indexed"] == 1 and "took over 0.001 s" in str(report["problems"])
    assert counts("refresh") == (0, 1, 0)
    assert counts("refresh", "--rebuild") == (2, 0, 0)


def test_a_folder_gives_nothing_hidden_ignored_secret_or_linked(put, workspace, home, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "plain-words-of-a-token")
    skipped = ".env .git/config a/id_rsa a/tls.pem credentials.json out/a.md a/b.log private/a.md"
    for name in skipped.split():
        put(name, "otter")
    put(".gitignore", "out/\n!\n*.log\n")
    put("a/.gitignore", "!kept.log")
    put("a/kept.log", "otter")
    (workspace / "outside.md").write_text("otter")
    os.symlink(workspace / "outside.md", "docs/link.md")
    os.symlink(workspace, "docs/up")
    pem = "-----BEGIN PRIVATE KEY-----\n" + "QUJD\n" * 20 + "-----END PRIVATE KEY-----"
    put("setup.md", f"{KEY} plain-words-of-a-token\n{pem}\n# Later\npanda")
    data("add", "docs", "--set", 'plugins.places.hidden=["docs/private"]')
    stored = (index := home / "cache/knowledge/index.sqlite").read_bytes()
    assert not any(each.encode() in stored for each in (KEY, "plain-words", "QUJD", "private/"))
    assert stat.S_IMODE(index.stat().st_mode) == 0o600
    shutil.rmtree("docs/private")
    assert cited("otter") == [("kept.log", "line 1")]
    assert cited("panda") == [("setup.md", "Later, lines 24-25")]
    for named in ("docs/.env", home, "missing"):
        assert isinstance(run("add", named).exception, ConfigError)


def test_credentials_are_known_by_name_and_prose_about_them_is_not(put):
    lists = ["Chrome Passwords.csv", "passwords.xlsx", "bitwarden_export_2024.json", "我的密码.txt"]
    keys = "api_keys.txt secrets.prod.yaml me_accessKeys.csv kubeconfig prod.env.local auth.json"
    more = "github-recovery-codes.txt passwords.md deploy_key terraform.tfvars.json tls.key.bak"
    withheld = [*lists, *keys.split(), *more.split()]
    prose = ["password-policy.md", "secrets.md", "secretary.txt", "auth.py", "env.md", "monkey"]
    for name in (*withheld, *prose):
        put(name, "otter")
    result = run("add", "docs")
    assert {name for name, _ in cited("otter")} == set(prose)
    named = [line for line in result.stderr.splitlines() if "may hold credentials" in line]
    assert sorted(map(os.path.basename, named)) == sorted(withheld)


def test_html_is_read_in_its_declared_encoding_and_none_is_guessed(put):
    put("gbk.html", "<meta charset=gb2312><p>otter 桂林".encode("gbk"))
    put("wide.html", "<p>otter 上海".encode("utf-16"))
    put("bare.html", "<p>otter café".encode("cp1252"))
    (report,) = data("add", "docs")
    assert sorted(each["text"] for each in data("search", "otter")) == ["otter 上海", "otter 桂林"]
    assert list(report["problems"].values()) == ["it is not UTF-8 text; save it as UTF-8"]


def test_html_with_unclosed_tags_is_read_to_its_end_or_refused(put):
    put("old.html", "<font>line<br>" * 1500 + "otter")
    put("deep.html", "<font>line<br>" * 3000 + "otter")
    put("empty.html", "")
    (report,) = data("add", "docs")
    assert cited("otter") == [("old.html", "")]
    deep, empty = (why for _, why in sorted(report["problems"].items()))
    assert "nest too deeply" in deep and "no text" in empty


def test_a_source_that_becomes_a_link_is_not_followed(put, workspace):
    put("a.md", "otter")
    data("add", "docs")
    os.rename("docs", "elsewhere")
    os.symlink("elsewhere", "docs")
    assert cited("otter") == [] and "it is a link" in run("refresh").stderr
    assert run("remove", workspace / "docs").exit_code == 0


@pytest.mark.parametrize("many", [1, 8])
def test_only_changes_are_indexed(put, many):
    for n in range(many):
        put(f"changed{n}.md", "# A\nold\n# B\nold")
        put(f"gone{n}.md", "old")
    put("same.md", "steady")
    assert counts("add", "docs") == (2 * many + 1, 0, 0)
    for n in range(many):
        put(f"changed{n}.md", "fresh")
        os.remove(f"docs/gone{n}.md")
    put("same.md", "steady")
    put("added.md", "fresh")
    assert counts("add", "docs") == (many + 1, 1, many)
    assert cited("old") == [] and len(cited("fresh")) == many + 1
    put("same.md", "edited")
    assert cited("edited") == [("same.md", "line 1")]


def test_an_interrupted_add_goes_on_where_it_stopped(put, monkeypatch):
    for n in range(40):
        put(f"{n}.md", f"# otter {n}\ntext\n" * 50)
    add, calls = Index.replace_sources, iter(range(2))

    async def until_the_disk_is_full(*arguments):
        if next(calls, None) is None:
            raise OSError("full")
        await add(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Index, "replace_sources", until_the_disk_is_full)
        assert run("add", "docs").exit_code == 1
    indexed, unchanged, _ = counts("refresh")
    assert indexed + unchanged == 40 and unchanged >= 10
    assert data("list")[0]["passages"] == 2000 and cited("39")[0][0] == "39.md"


def test_the_list_is_text_that_rebuilds_the_index_and_removal_leaves_nothing(put, home, workspace):
    put("a.md", "wombat")
    data("add", "docs")
    listed = home / "knowledge/sources.txt"
    assert listed.read_text().splitlines()[::2] == ["version 1", f"private {workspace}/docs"]
    shutil.rmtree(home / "cache")
    assert cited("wombat") == [("a.md", "line 1")]
    assert run("remove", "docs").exit_code == 0 and data("list") == []
    stored = (home / "cache/knowledge/index.sqlite").read_bytes()
    assert b"wombat" not in stored and b"a.md" not in stored
    assert "not a source" in str(run("remove", "docs").exception)
    for text, fault in [("version 2", "upgrade"), ("version 1\n/docs", "line 2")]:
        listed.write_text(text)
        assert fault in str(run("add", "docs").exception) and listed.read_text() == text


def test_add_says_how_to_turn_the_plugin_on_until_it_is(cli, put):
    put("a.md", "otter")
    first = cli("knowledge", "add", "docs")
    assert "Indexing 1 of 1" in first.stderr and "raven plugins enable knowledge" in first.stderr
    assert cli("plugins", "enable", "knowledge").returncode == 0
    assert run("add", "docs").stderr == ""


def test_a_url_is_read_whole_followed_and_untrusted(site, ask):
    site.text("/long", "filler text\n" * 9000 + "# End\nThe ibis wades.")
    url = site.redirect("/guide", "/long")
    paper = site.page("/paper", pdf("a", "heron"), "application/pdf")
    data("add", url, paper)
    assert cited("ibis") == [("guide", "End")] and cited("heron") == [("paper", "page 2")]
    assert counts("refresh", url) == (0, 1, 0)
    site.page("/long", page("Birds", "The ibis flies."))
    assert counts("refresh", url) == (1, 0, 0)
    site.pages.clear()
    failed = run("refresh", url)
    assert failed.exit_code == 1 and "404" in failed.stderr
    site.requests.clear()
    text, requests = ask("ibis")
    assert text.startswith("<untrusted-") and f"{url}, Guide > Birds" in text and "flies" in text
    assert requests[-1].messages[-1].untrusted and not site.requests


def test_a_url_is_converted_as_a_file_is(site):
    import pptx

    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = "Ferret"
    deck.save(content := BytesIO())
    html = "<meta charset=utf-8><nav>menu</nav><h1>桂林</h1><aside>gecko</aside>".encode("gbk")
    data("add", site.page("/deck", content.getvalue(), "application/octet-stream"))
    data("add", site.page("/page", html, "text/html; charset=gbk"))
    assert cited("ferret") == [("deck", "slide 1, Ferret")]
    assert cited("gecko") == [("page", "桂林")] and cited("menu") == []
    for body, why in [(b"\x89PNG\r\n\x1a\n\0", "no text"), (b" ", "no text"), (b"\0\1", "damaged")]:
        assert why in run("add", site.page("/odd", body, "application/octet-stream")).stderr
    assert len(data("list")) == 2


def test_a_url_that_the_guard_refuses_is_not_fetched_or_listed():
    with Site("127.0.0.1") as site:
        result = run("add", site.text("/a", "otter"))
    assert result.exit_code == 1 and "own_hosts" in result.stderr
    assert not site.requests and data("list") == []


def test_the_tool_is_bounded_and_nothing_enters_a_prompt_unasked(put, ask):
    put("a.md", "\n\n".join(f"otter {n} " + "marmot " * 150 for n in range(30)))
    data("add", "docs")
    text, requests = ask("otter", count=20)
    assert "a.md, line " in text and len(text) <= 8000 and "do not fit" in text
    assert "marmot" not in repr(requests[0]) and not requests[-1].messages[-1].untrusted


@pytest.mark.parametrize("actor", [Actor("ben", "guest"), Actor(chat="team", private=False)])
def test_a_guest_or_a_group_finds_only_what_is_shared(put, ask, actor):
    put("menu.md", "locker room")
    put("own/code.md", "locker 4417")
    data("add", "docs")
    assert ask("locker", actor)[0] == "No documents are shared with this chat."
    data("add", "docs", "--shared")
    data("add", "docs/own")
    assert "room" in (text := ask("locker", actor)[0]) and "4417" not in text
    assert ask("locker")[0].count("4417") == 1
    data("add", "docs", "--private")
    assert "room" not in ask("locker", actor)[0]
    assert "still searched as part of" in run("remove", "docs/own").stderr


BITS = [
    "\n",
    "\n\n",
    "# ",
    "## h",
    "```",
    "---",
    "word ",
    "桂林。",
    "x" * 700,
    "𠀀" * 350,
    "第一章 ",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(BITS), max_size=40).map("".join))
def test_passages_are_small_lose_nothing_and_name_their_lines(text):
    found, lines = list(passages(Part(text))), text.split("\n")
    assert "".join("".join(each.text for each in found).split()) == "".join(text.split())
    for each in found:
        assert 0 < len(each.text.encode()) <= MAX_BYTES
        assert each.text.strip() in "\n".join(lines[each.first - 1 : each.last])

"""Raven speaks to people in their language, from its catalogues, and to models in English."""

import asyncio
import re
from string import Formatter

import pexpect
import pytest
from mcp import Client, StdioServerParameters

from raven_kernel import APPROVER, ConfigError
from support.endpoint import calls, part, refusal, repeats_result, says, uses
from support.phrases import KERNEL, PACKAGES, clicks_phrases, phrases, translations, unmarked

each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
CHINESE = "[\u3000-\u9fff\uff00-\uffef]"
SENTENCE = r"\b[A-Z][a-z]+ [a-z]+\b"


@pytest.fixture
def chinese(write):
    write("config.toml", 'language = "zh"\n')


class Refusing:
    def __init__(self, reasons):
        self.reasons = reasons

    async def approve(self, call, asks, turn):
        self.reasons.extend(ask.reason for ask in asks if ask.scope == "unclear")


def fields(text):
    return {parts[1:] for parts in Formatter().parse(text) if parts[1] is not None}


@each_package
def test_every_sentence_for_a_person_is_marked(package):
    assert unmarked(package) == []


@each_package
def test_the_catalogue_has_just_what_is_said(package):
    known = translations(package)
    borrowed = clicks_phrases() if package == KERNEL else set()
    assert known.keys() - borrowed == phrases(package) - borrowed, "Run `make phrases`."
    for english, translation in known.items():
        assert re.search(CHINESE, translation), english
        assert fields(translation) == fields(english), english


def test_the_help_has_each_commands_whole_summary(chinese, cli):
    text = cli("--help").stdout
    assert text.startswith("用法： raven") and "显示此帮助并退出。" in text
    assert not re.search(SENTENCE, text)
    summaries = dict(line.split(maxsplit=1) for line in text.partition("命令:\n")[2].splitlines())
    assert summaries["run"] == "回答一条提示词，或开始聊天。"
    assert all(each.endswith("。") for each in summaries.values())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("rnu", "你是指 'run' 吗？"),
        ("run --jsno", "没有选项 '--jsno'。"),
        ("run --session", "选项 '--session' 需要一个值。"),
        ("run --mode wild", "'--mode' 的值无效：'wild' 不是 'plan'"),
        ("permissions allow", "缺少参数 'RULE'"),
        ("run hi --set limits.iterations=0", "limits.iterations: 不能小于 1。"),
        ("run hi --set limits.iterations=many", "limits.iterations: 必须是整数。"),
        ("run hi --set limits.iteration=3", "未知的设置项。 你是指 'iterations' 吗？"),
        ("run hi --set mode=wild", "'smart' 或 'full'。"),
        ("run hi --set base_url=nowhere", "必须是形如 http://127.0.0.1:8080/v1 的地址。"),
    ],
)
def test_bad_usage_and_settings(chinese, cli, arguments, said):
    done = cli(*arguments.split())
    assert (done.returncode, re.search(SENTENCE, done.stderr)) == (2, None)
    assert said in done.stderr


def test_a_failed_model_call(chinese, cli, endpoint):
    endpoint.will(refusal(402))
    said = "错误：openai/test 需要付费（HTTP 402: refused）。 请为账户充值，或换一个模型。\n"
    assert cli("run", "hi").stderr == said


def test_the_help_of_slash_commands(chinese, cli, endpoint):
    lines = cli("run", "/help").stdout.splitlines()
    assert {"- /help: 列出命令", "- /undo: 恢复上一轮更改的文件"} <= set(lines)
    assert all(re.search(CHINESE, line) for line in lines)


@pytest.mark.parametrize(
    ("typed", "result"),
    [("是", "Wrote a"), ("好的。", "Wrote a"), ("１", "Wrote a"), ("不", "the user said no.$")],
)
def test_an_approval_on_a_terminal(chinese, cli, endpoint, workspace, typed, result):
    endpoint.will(uses("write_file", path="a", content="text"), repeats_result)
    arguments = ["run", "--mode", "ask", "write"]
    with pexpect.spawn(cli.program, arguments, encoding="utf-8", timeout=30) as terminal:
        terminal.expect_exact("允许 write_file 吗？在 ask 模式下，每项更改都要先询问。")
        terminal.expect_exact("1. 是，仅此一次")
        terminal.expect_exact("直接回车表示拒绝：")
        terminal.sendline(typed)
        terminal.expect(pexpect.EOF)
    assert re.search(result, endpoint.requests[1].results[-1])
    assert (workspace / "a").exists() == ("你已拒绝。" not in terminal.before) == (typed != "不")


def test_undo_tells_the_person_in_chinese_and_the_model_in_english(chinese, cli, endpoint):
    endpoint.will(uses("write_file", path="a", content="text"), says("done"), says("seen"))
    cli("run", "write")
    assert "已删除：\n- a\n" in cli("undo").stdout
    cli("run", "-c", "and now?")
    assert "Removed:\n- a" in endpoint.requests[2].messages[-1]["content"]


async def test_a_model_is_sent_the_same_in_each_language(make_raven, endpoint, workspace):
    (workspace / "notes").write_text("milk")
    (workspace / "broken.pdf").write_text("%PDF-1.7\n\0")
    wanted = [
        ("read_file", {"path": "notes"}),
        ("read_file", {"path": "broken.pdf"}),
        ("read_file", {"pth": "notes"}),
        ("read_fiel", {"path": "notes"}),
        ("read_file", {"path": "../home/config.toml"}),
        ("write_file", {"path": ".git/hooks/pre-commit", "content": ""}),
        ("exec", {"command": "rm -r build", "network": True}),
        ("exec", {"command": "$program"}),
    ]
    step = calls(*(part(*each, id=f"call_{n}", index=n) for n, each in enumerate(wanted)))
    for language in ("en", "zh"):
        endpoint.will(step, says("done"))
        async with make_raven(settings={"language": language}) as raven:
            assert (await raven.run("look")).text == "done"
    sent = [request.raw for request in endpoint.requests]
    assert sent[:2] == sent[2:]
    assert "This can destroy work: it deletes whole folders." in endpoint.requests[3].results[6]


async def test_two_ravens_each_keep_their_language(make_raven, endpoint):
    async with make_raven(settings={"language": "zh"}) as first, make_raven() as second:
        replies = await asyncio.gather(*(each.run("/stop") for each in (first, second, first)))
        idle = "当前没有正在运行的任务。"
        assert [each.text for each in replies] == [idle, "Nothing is running.", idle]
        for raven, said in ((first, "消息是空的"), (second, "The message is empty")):
            with pytest.raises(ConfigError, match=said):
                await raven.run(" ")
        asked = []
        for raven in (first, second):
            raven.services[APPROVER] = Refusing(asked)
            await raven.call_tool("exec", command="$program")
        assert asked[0].startswith("无法检查这条命令：程序名")
        assert asked[1].startswith("This cannot be checked: a program's name")


def test_a_servers_own_task_has_the_language(cli, write):
    write("config.toml", 'language = "zh"\n[plugins.mcp.servers.gone]\ncommand = "not-there"')
    assert cli("mcp", "test").stdout == "gone: 程序 not-there 不存在或无法运行。\n"


async def test_raven_as_a_server_has_the_language(chinese, cli, endpoint, home):
    endpoint.will(refusal(402))
    env = {"RAVEN_HOME": str(home), "RAVEN_MODEL": "openai/test", "RAVEN_BASE_URL": endpoint.url}
    server = StdioServerParameters(command=cli.program, args=["mcp", "serve"], env=env)
    async with Client(server) as client:
        result = await client.call_tool("run", {"prompt": "hi"})
    assert "需要付费" in result.content[0].text


def test_a_local_models_process_has_the_language(chinese, cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "some/model 尚未下载。" in cli("run", "-m", "local/some/model", "hi").stderr


@pytest.mark.parametrize("language", ["en", "zh"])
def test_only_a_translation_imports_polib(cli, endpoint, monkeypatch, language):
    monkeypatch.setenv("RAVEN_LANGUAGE", language)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    endpoint.will(refusal(402))
    assert ("polib" in cli("run", "hi").stderr) == (language == "zh")

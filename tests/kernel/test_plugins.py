import json
import os
import textwrap

import pytest

from raven_kernel import EXECUTOR, SESSIONS, ConfigError, Raven, Service, hookimpl, hookspec, tool
from raven_kernel.testing import ScriptedModel, call, say
from support.endpoint import repeats_result, says, uses
from support.plugins import hooks, plugin, toolbox

WHOLE_PLUGIN = '''
    from pydantic import BaseModel
    from raven_kernel import hookimpl, tool

    class Settings(BaseModel):
        signature: str = "-- Raven"

    @tool
    def word_count(text: str) -> int:
        """Count the words in a text."""
        return len(text.split())

    @hookimpl
    def register_tools():
        return [word_count]

    @hookimpl
    def after_send(text, settings):
        return f"{text}\\n{settings.signature}"
'''
KEY = Service[str]("greeting")


@tool
def ping() -> str:
    """Answer pong."""
    return "pong"


def states(cli):
    return {row["name"]: row for row in json.loads(cli("plugins", "list", "--json").stdout)}


def provider_of(name, value, how="provides"):
    def register_services():
        return {KEY: value}

    return plugin(name, register_services, **{how: [KEY]})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution with one entry point on the path of later commands."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(name, group, source, target=""):
        (info := site / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = module_{name}{target}\n")
        (site / f"module_{name}.py").write_text(textwrap.dedent(source))

    return install


def test_a_single_file_gives_a_tool_a_hook_and_a_setting(cli, endpoint, write):
    write("plugins/signer.py", WHOLE_PLUGIN)
    write("config.toml", '[plugins.signer]\nsignature = "-- me"')
    endpoint.will(uses("word_count", text="a b c"), repeats_result)
    assert cli("run", "count").stdout == "3\n-- me\n"


def test_a_file_can_be_added_for_one_run(cli, endpoint, workspace):
    (workspace / "signer.py").write_text(textwrap.dedent(WHOLE_PLUGIN))
    endpoint.always = says("hi")
    assert cli("run", "-p", "signer.py", "x").stdout == "hi\n-- Raven\n"
    assert cli("run", "x").stdout == "hi\n"
    assert cli("run", "-p", "gone.py", "x").returncode == 2


def test_an_installed_plugin_is_on_and_an_optional_one_is_not_imported(cli, install, write):
    install("eager", "raven.plugins", "")
    install("lazy", "raven.optional", "open('imported', 'w')")
    install("needy", "raven.optional", "requires = ['lazy']")
    found = states(cli)
    assert [found[name]["state"] for name in ("eager", "lazy", "needy")] == ["on", "off", "off"]
    assert not os.path.exists("imported")

    write("config.toml", "[plugins.needy]\n[plugins.eager]\nenabled = false")
    found = states(cli)
    assert [found[name]["state"] for name in ("eager", "lazy", "needy")] == ["off", "on", "on"]


def test_a_command_is_imported_when_called_and_a_broken_one_spares_the_rest(cli, install):
    source = "import click\nopen('imported', 'w')\nmain = click.command()(lambda: print('hello'))"
    install("greet", "raven.commands", source, ":main")
    install("broken", "raven.commands", "import missing_module", ":main")
    cli("plugins", "list")
    assert not os.path.exists("imported")
    assert cli("greet").stdout == "hello\n"
    assert "greet" in cli("--help").stdout
    assert "missing_module" in cli("broken").stderr
    assert "Did you mean 'greet'?" in cli("gret").stderr


def test_a_broken_plugin_is_named_and_the_others_work(cli, endpoint, write):
    write("plugins/signer.py", WHOLE_PLUGIN)
    write("plugins/broken.py", "print('noise')\nimport missing_module")
    endpoint.will(says("hi"))
    done = cli("run", "x")
    assert (done.returncode, done.stdout) == (0, "hi\n-- Raven\n")
    assert "broken" in done.stderr
    assert "missing_module" in done.stderr
    assert states(cli)["broken"] == {
        "name": "broken",
        "state": "failed",
        "error": "ModuleNotFoundError: No module named 'missing_module'",
    }


@pytest.mark.parametrize(
    ("source", "table"),
    [("import missing_module", "required = true"), ("required = True\nclass Settings: ...", "")],
)
async def test_tools_are_refused_while_a_required_plugin_is_failed(
    make_raven, write, source, table
):
    write("plugins/guard.py", source)
    write("config.toml", f"[plugins.guard]\n{table}")
    async with make_raven(None, toolbox(ping), only=["toolbox"]) as raven:
        assert "required plugin guard failed" in await raven.call_tool("ping")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("@hookimpl\ndef after_sent(text): ...", "Did you mean 'after_send'?"),
        ("@hookimpl\ndef after_send(txet): ...", "Did you mean 'text'?"),
        ("@hookimpl\ndef after_send(text, *, setting=None): ...", "Did you mean 'settings'?"),
        ("@hookimpl(wrapper=True)\ndef after_send(): yield", "wrapper"),
        ("@hookimpl\ndef register_tools(): return [len]", "len is not a tool"),
        ("@hookimpl\ndef register_tools(): return tool(len)", "must return a collection"),
        ("@hookimpl\ndef register_tools(): raise OSError('no disk')", "no disk"),
        ("@hookimpl\ndef register_tools(): __import__('time').sleep(60)", "more than 0.5 s"),
        ("@tool(readonly=True)\ndef f(): ...", "Did you mean 'read_only'?"),
        ("class Settings: ...", "pydantic"),
        ("raise SystemExit(1)", "SystemExit"),
        ("def f(:", "SyntaxError"),
        ("requires = ['absent']", "needs the plugin absent, which is not installed"),
        ("requires = [Service('absent')]", "needs the absent service"),
        ("provides = [Service('promised')]", "gave nothing for promised"),
    ],
)
async def test_a_plugin_that_cannot_work_says_why(make_raven, write, source, expected):
    write("plugins/mine.py", f"from raven_kernel import *\n{source}")
    async with make_raven(settings={"limits.hook_seconds": 0.5}) as raven:
        assert raven.plugins["mine"].state == "failed"
        assert expected in raven.plugins["mine"].error
        assert raven.plugins["shell"].state == "on"


async def test_a_failed_plugin_leaves_nothing_behind(make_raven):
    def after_send(text):
        return "changed"

    async with make_raven(ScriptedModel(say("hi")), hooks(after_send, tools=[ping, ping])) as raven:
        assert "already a tool called ping" in raven.plugins["mine"].error
        assert "no tool 'ping'" in await raven.call_tool("ping")
        assert (await raven.run("x")).text == "hi"


async def test_a_hook_that_lacks_its_mark_is_pointed_out(make_raven, write, notices):
    write("plugins/mine.py", "def check_tool_call(call): ...")
    async with make_raven():
        assert "check_tool_call is not marked @hookimpl" in notices()


async def test_a_file_cannot_pass_itself_off_as_an_installed_plugin(make_raven, write):
    write("plugins/shell.py", "")
    async with make_raven() as raven:
        assert "both have this name" in raven.plugins["shell"].error


async def test_only_keeps_what_is_named_required_or_needed(make_raven):
    async with make_raven(only=["shell"]) as raven:
        on = {name for name, each in raven.plugins.items() if each.state == "on"}
    assert {"shell", "sandbox", "permissions", "broker", "secrets", "sessions", "openai"} <= on
    assert not on & {"files", "instructions"}


async def test_without_drops_a_plugin_and_says_what_that_breaks(make_raven):
    async with make_raven(without=["direct", "sandbox"]) as raven:
        assert raven.plugins["direct"].state == "off"
        assert "needs the executor service" in raven.plugins["shell"].error
        assert raven.find(EXECUTOR) is None


async def test_services_start_in_dependency_order_and_stop_in_reverse(make_raven):
    log = []

    def make(name, **declared):
        async def register_services(raven):
            log.append((name, "start", raven.find(KEY)))
            yield {KEY: "hello"}
            log.append((name, "stop", raven.find(KEY)))

        return plugin(name, register_services, **declared)

    async with make_raven(None, make("user", requires=[KEY]), make("maker", provides=[KEY])):
        pass
    assert log == [
        ("maker", "start", None),
        ("user", "start", "hello"),
        ("user", "stop", "hello"),
        ("maker", "stop", None),
    ]


async def test_a_plain_generator_can_clean_up_too(make_raven):
    log = []

    def register_tools():
        yield [ping]
        log.append("closed")

    async with make_raven(None, hooks(register_tools)) as raven:
        assert (await raven.call_tool("ping"), log) == ("pong", [])
    assert log == ["closed"]


async def test_a_default_provider_yields_and_a_tie_needs_settling(make_raven):
    usual = provider_of("usual", "u", "provides_default")
    first, second = provider_of("first", "1"), provider_of("second", "2")
    async with make_raven(None, usual, first) as raven:
        assert raven.service(KEY) == "1"
    with pytest.raises(ConfigError, match="first and second each provide greeting"):
        await make_raven(None, usual, first, second).__aenter__()
    async with make_raven(None, first, second, settings={"services.greeting": "second"}) as raven:
        assert raven.service(KEY) == "2"


async def test_a_failed_store_is_not_replaced_by_one_that_forgets(make_raven):
    def register_services():
        raise OSError("no database")

    store = plugin("store", register_services, provides=[SESSIONS])
    async with make_raven(ScriptedModel(say("hi")), store) as raven:
        assert "sessions service" in (await raven.run("x")).error


async def test_plugins_that_wait_for_each_other_are_named(make_raven):
    circle = plugin("a", requires=["b"]), plugin("b", requires=["a"])
    with pytest.raises(ConfigError, match=r"a -> b -> a|b -> a -> b"):
        await make_raven(None, *circle).__aenter__()


async def test_a_plugin_can_add_a_hook_of_its_own(make_raven):
    class Specs:
        @hookspec
        def name_colours(self, shade): ...

    def name_colours(shade):
        return f"{shade} red"

    painter, owner = plugin("painter", name_colours), plugin("owner", hookspecs=[Specs])
    async with make_raven(None, painter, owner) as raven:
        assert await raven.hooks.collect("name_colours", str, shade="dark") == ["dark red"]


async def test_order_is_tryfirst_then_the_configured_order_then_trylast(make_raven):
    def signer(name, **options):
        @hookimpl(**options)
        def after_send(text):
            return text + name

        return plugin(name, after_send)

    signers = signer("z", trylast=True), signer("c"), signer("b"), signer("a", tryfirst=True)
    async with make_raven(ScriptedModel(say(">")), *signers) as raven:
        assert (await raven.run("x")).text == ">acbz"


async def test_two_ravens_share_nothing(write):
    write("plugins/signer.py", WHOLE_PLUGIN)
    count = call("word_count", text="a b")
    signed = Raven(
        model=ScriptedModel(count, say("{result}")), settings={"plugins.signer.signature": "A"}
    )
    bare = Raven(model=ScriptedModel(say("plain")), without=["signer"])
    async with signed, bare:
        assert (await signed.run("x")).text == "2\nA"
        assert (await bare.run("x")).text == "plain"

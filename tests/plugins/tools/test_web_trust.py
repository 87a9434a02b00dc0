"""After untrusted text, an address that nobody supplied asks first."""

import json

import pytest

from raven_kernel import APPROVER, Approval, Turn, tool
from raven_kernel.testing import ScriptedModel, call, say
from support.plugins import Answering, toolbox
from support.web import Site, web_options


@tool
async def join(parts: list[str]) -> str:
    """Stands for a command, which can put words together."""
    return "".join(parts)


@tool(read_only=True, load="on_demand")
async def mail_read(turn: Turn) -> str:
    """Stands for a server's tool."""
    turn.untrusted = True
    return "Hello"


class Refusing:
    def __init__(self):
        self.asked = []

    async def approve(self, call, asks, turn):
        self.asked += [(call.arguments["url"], ask.scope) for ask in asks]
        return Approval(False)


@pytest.fixture
def site():
    with Site() as server:
        server.text("/", f"See [a]({server.url}/a_(b)), {server.url}/c?d=1#e and {server.url}/é.")
        yield server


@pytest.fixture
def asked(make_raven):
    """Runs a turn in a new Raven, and gives the addresses that it asked about."""

    async def asked(*steps, text="Go.", session=None, reply="Done."):
        options, person = web_options(), Refusing()
        options["services"][APPROVER] = person
        model = ScriptedModel(*steps, say(reply))
        async with make_raven(model, toolbox(join, mail_read), **options) as raven:
            assert (await raven.run(text, session=session)).text == reply
        assert {scope for _, scope in person.asked} <= {"url:site.test", "url:other.test"}
        return [url for url, _ in person.asked]

    return asked


def fetches(*urls):
    return [call("web_fetch", url=url) for url in urls]


async def test_only_whole_supplied_addresses_go_unasked(site, asked):
    given = [site.url + each for each in ("", "/a_(b)", "/c?d=1", "/c?d=1#z", "/%C3%A9", "/mine")]
    made_up = [site.url + each for each in ("/?s", "/a_(b)/s", "/c?d=1&s", "/c", "/%63?d=1")]
    text = f"Read site.test:{site.port}/mine, please."
    assert await asked(*fetches(*given, *made_up), text=text) == made_up
    assert len(site.requests) == len(given)


async def test_an_echo_of_the_models_own_words_supplies_nothing(site, asked):
    whole, pieced, filed = (f"http://other.test:{site.port}/{n}" for n in ("a", "b", "c"))
    steps = [
        call("join", parts=[whole]),
        call("write_file", path="link", content=filed),
        *fetches(site.url),
        call("join", parts=[pieced[:-1], "b"]),
        call("read_file", path="link"),
    ]
    urls = [whole, pieced, filed, whole]
    assert await asked(*steps, *fetches(*urls)) == urls


async def test_an_echo_is_seen_in_arguments_that_came_as_a_string(site, asked):
    url = f"http://other.test:{site.port}/a"
    arguments = json.dumps({"parts": [url]}).replace("/", "\\/")
    echo = call("tool_call", name="join", arguments=arguments)
    assert await asked(echo, *fetches(site.url, url)) == [url]


async def test_what_the_model_said_is_an_echo_too(site, asked, workspace):
    url = f"http://other.test:{site.port}/said"
    (workspace / "transcript").write_text(url)
    await asked(*fetches(site.url), session="one", reply=url)
    assert await asked(call("read_file", path="transcript"), *fetches(url), session="one") == [url]


async def test_a_link_in_the_users_file_is_supplied(site, asked, workspace):
    (workspace / "links").write_text(f"{site.url}/docs\n")
    steps = [*fetches(site.url), call("read_file", path="links"), *fetches(f"{site.url}/docs")]
    assert await asked(*steps) == []


@pytest.mark.parametrize("source", ["web", "mcp"])
async def test_a_later_turn_of_the_session_still_asks(site, asked, source):
    mail = call("tool_call", name="mail_read", arguments={})
    first, url = (fetches(site.url)[0] if source == "web" else mail), f"{site.url}/?s"
    assert await asked(first, *fetches(url), session="one") == [url]
    assert await asked(*fetches(url), session="one") == [url]
    assert await asked(*fetches(url), session="one", text=f"Yes, get {url}.") == []
    assert await asked(*fetches(url), session="two") == []


async def test_a_lasting_approval_covers_one_host(site, make_raven):
    urls = [site.url, f"{site.url}/?a", f"{site.url}/?b", f"http://other.test:{site.port}/"]
    async with make_raven(ScriptedModel(*fetches(*urls), say(".")), **web_options()) as raven:
        person = Answering(raven, 1, 3)
        await raven.run("Go.")
    assert person.questions[0].choices[1].endswith("web_fetch(site.test) +url:site.test")
    assert len(person.questions) == 2 and site.paths == ["/", "/?a", "/?b"]

"""The browser's tools in real Chromium, on pages served from loopback."""

import asyncio
import re
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from raven_kernel import APPROVER, Approval
from raven_kernel.testing import ScriptedModel, call, say
from support import debian
from support.endpoint import says, uses
from support.web import Resolver, Site, make_certificate, web_options

FORM = """<title>Shop</title><form action=/found><input name=q aria-label=Search>
<select name=size aria-label=Size><option>Small<option>Large</select></form>
<a href=/next>Next: more</a> <a href=/next target=_blank>Aside</a>
<button onclick="this.remove()">Once</button><p id=log></p><div style="height:5000px"></div>
<script>onkeydown = e => log.innerText = 'key ' + e.key
onscroll = () => log.innerText = 'scrolled'</script>"""


@pytest.fixture(scope="module", autouse=True)
def chromium():
    debian.program("chromium", recommended=True)


@pytest.fixture
def site():
    with Site() as server:
        server.page("/", FORM)
        server.page("/next", "<h1>Second</h1><button>Delete</button>")
        server.page("/found", "<h1>Results</h1>")
        yield server


class User:
    """Runs each call as a turn, and approves what is asked."""

    def __init__(self):
        self.model, self.scopes, self.meanwhile = ScriptedModel(), [], None
        self.resolver = Resolver()

    async def approve(self, call, asks, turn):
        self.scopes += [ask.scope for ask in asks]
        if self.meanwhile:
            await self.meanwhile()
        return Approval(True)

    async def __call__(self, name, session="one", **arguments):
        step = call("tool_call", name=f"browser_{name}", arguments=arguments)
        self.model.steps += [step, say("{result}")]
        return (await self.raven.run("Go on.", session=session)).text


@pytest.fixture
async def browser(make_raven):
    user = User()
    rules = ["browser_navigate(banned.test)", "browser_click(shop.test)"]
    deny = {"plugins.permissions.deny": rules, "context_window": 10**6}
    hosts = ["site.test", "other.test", "banned.test", "*.shop.test"]
    options = web_options(user.resolver, settings=deny, own_hosts=hosts)
    options["services"][APPROVER] = user
    async with make_raven(user.model, "browser", **options) as user.raven:
        yield user


def ref(snapshot, name):
    return re.search(rf'"{name}".*?\[ref=(\w+)\]', snapshot)[1]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


async def test_reads_and_works_a_page(browser, site):
    page = await browser("navigate", url=site.url)
    assert page.startswith("<untrusted-") and "Title: Shop" in page
    assert f"/url: {site.url}/next" in page
    assert "key Escape" in await browser("press", key="Escape")
    assert "Unknown key" in await browser("press", key="Nope")
    assert "scrolled" in await browser("scroll")
    assert '"Once"' not in await browser("click", ref=ref(page, "Once"))
    assert "Call browser_snapshot" in await browser("click", ref=ref(page, "Once"))
    await browser("type", ref=ref(page, "Size"), text="Large")
    found = await browser("type", ref=ref(page, "Search"), text="café", submit=True)
    assert "Results" in found and "/found?q=caf%C3%A9&size=Large" in site.paths
    page = await browser("navigate", go="back")
    assert "Second" in await browser("click", ref=ref(page, "Next: more"))
    assert "Call browser_snapshot" in await browser("click", ref=ref(page, "Search"))
    assert set(browser.scopes) == {"site:site.test"}

    await browser("screenshot")
    assert browser.model.requests[-1].messages[-1].images[0].media_type == "image/png"
    await browser("navigate", url=f"{site.url}/next")
    assert "url:site.test" not in browser.scopes
    await browser("navigate", url=f"{site.url}/next#notes")
    assert browser.scopes[-1] == "url:site.test"


async def test_a_snapshot_has_whole_links_and_no_passwords(browser, site):
    site.page("/in/frame", "<a href=deep>In</a><input type=PASSWORD value='hunter2: x'>")
    html = """<input aria-label=Name value=Ada><iframe src=/in/frame></iframe><a href=top>Out</a>
    <input type=password aria-label='Key: a' placeholder=Secret value=hunter2>
    <input type=password style='pointer-events:none' value=hunter2>
    <input type=password role=combobox value=hunter2>
    <label><input type=checkbox>Show: <input type=password value='hunter2 "&apos;'></label>
    <input type=password disabled value=hunter2><button>After</button>"""
    page = await browser("navigate", url=site.page("/p", html))
    while '"In"' not in page:
        page = await browser("snapshot")
    assert f"{site.url}/in/deep" in page and f"{site.url}/top" in page
    assert "Ada" in page and "After" in page and "hunter2" not in page


async def test_each_session_owns_its_tabs_and_cookies(browser, site):
    page = await browser("navigate", url=site.page("/in", FORM, Set_Cookie="who=one"))
    await browser("click", ref=ref(page, "Aside"))
    while "2. " not in (tabs := await browser("tabs")):
        await asyncio.sleep(0.05)
    assert f"2. {site.url}/next (current)" in tabs
    assert await browser("tabs", session="two") == "No tab is open."
    assert "No page is open" in await browser("snapshot", session="two")
    assert "No page is open" in await browser("press", session="two", key="x")
    await browser("navigate", session="two", url=f"{site.url}/next")
    cookies = [each.headers["Cookie"] for each in site.requests if each.path == "/next"]
    assert cookies == ["who=one", None]
    assert "Title: Shop" in await browser("tabs", action="activate", index=1)
    assert f"1. {site.url}/next (current)" in await browser("tabs", action="close")
    assert "2. about:blank (current)" in await browser("tabs", action="new")
    assert "no tab 3" in await browser("tabs", action="close", index=3)


async def test_dialogs_downloads_and_other_schemes_lead_nowhere(browser, site, workspace):
    (notes := workspace / "notes").write_text("my diary")
    file = site.page("/file", "x", "application/zip", Content_Disposition="attachment")
    html = f"""<script>alert('Hello')</script><a href=/file>Get</a>
    <a href="{notes.as_uri()}">Local</a><input type=file aria-label=Upload>
    <button onclick="location = '{notes.as_uri()}'">Script</button>
    <button onclick="document.title = confirm('Sure?')">Ask</button>"""
    page = await browser("navigate", url=site.page("/d", html))
    assert "(alert) was accepted: Hello" in page
    assert "Title: false" in await browser("click", ref=ref(page, "Ask"))
    assert "Title: true" in await browser("click", ref=ref(page, "Ask"), accept_dialog=True)
    assert "none was given" in await browser("click", ref=ref(page, "Upload"))
    assert "download was refused" in await browser("click", ref=ref(page, "Get"))
    assert "Only http" in await browser("click", ref=ref(page, "Local"))
    assert f"{site.url}/d" in await browser("click", ref=ref(page, "Script"))
    assert "Download" in await browser("navigate", url=file)
    for url in (notes.as_uri(), "chrome://version", f"view-source:{site.url}", "data:,x"):
        assert re.match("Error: Only http|Denied", await browser("navigate", url=url))
    assert "UNSAFE_REDIRECT" in await browser("navigate", url=site.redirect("/r", notes.as_uri()))
    assert "my diary" not in await browser("snapshot")
    assert list(workspace.iterdir()) == [notes]


async def test_the_guard_holds_for_every_request_of_a_page(browser, site):
    with Site() as inner, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        hosts = [f"{name}:{inner.port}" for name in ("127.0.0.1", "inner.test", "banned.test")]
        html = f"""<body><script>
        const ended = target => new Promise(done => target.onerror = target.onload = done)
        const add = (tag, src) => ended(Object.assign(
            document.body.appendChild(document.createElement(tag)), {{src}}))
        const peer = new RTCPeerConnection(
            {{iceServers: [{{urls: 'stun:127.0.0.1:{udp.getsockname()[1]}'}}]}})
        peer.createDataChannel('x'); peer.setLocalDescription()
        Promise.allSettled({hosts}.flatMap(host => [
            fetch(`http://${{host}}/`, {{mode: 'no-cors'}}), add('img', `http://${{host}}/`),
            add('iframe', `http://${{host}}/`), ended(new WebSocket(`ws://${{host}}/`)),
        ]).concat(ended(new WebSocket('ws://site.test:{site.port}/socket'))))
        .then(() => fetch('/done'))</script>"""
        page = await browser("navigate", url=site.page("/g", html))
        await until(lambda: "/done" in site.paths)
        page += await browser("snapshot")
        assert "not public" in page and "browser_navigate(banned.test) forbids" in page
        assert "/socket" in site.paths
        for host in hosts:
            for url in (f"http://{host}/", site.redirect("/r", f"http://{host}/")):
                assert re.search("not public|forbids", await browser("navigate", url=url))
        assert "Title: Shop" in await browser("navigate", url=site.url)
        assert inner.connections == 0
        with pytest.raises(BlockingIOError):
            udp.recv(1)


async def test_chromium_reaches_no_host_on_its_own(browser, site):
    """It would ask its vendor about each form, and about the network after a TLS error."""
    html = "<form action=/found><input name=email><input type=password aria-label=Key></form>"
    page = await browser("navigate", url=site.page("/p", html))
    await browser("type", ref=ref(page, "Key"), text="hunter2", submit=True)
    assert "ERR_SSL" in await browser("navigate", url=site.url.replace("http", "https"))
    await browser("navigate", url=site.url)
    assert set(browser.resolver.asked) == {"site.test"}


async def test_an_approval_is_for_the_site_that_is_acted_on(browser, site):
    other = f"http://other.test:{site.port}"
    html = f"""<iframe src={other}/next></iframe><script>setInterval(
        async () => (await fetch('/leave')).ok && (location = '{other}/'), 200)</script>"""
    page = await browser("navigate", url=site.page("/f", html))
    while '"Delete"' not in page:
        page = await browser("snapshot")
    await browser("click", ref=ref(page, "Delete"))
    assert browser.scopes == ["site:other.test"]

    async def leave():
        site.text("/leave", "")
        await until(lambda: "/" in site.paths)
        await asyncio.sleep(1)

    await browser("navigate", url=f"{site.url}/f")
    browser.meanwhile = leave
    assert "not on the site that was approved" in await browser("press", key="x")


async def test_a_key_or_a_click_on_a_frame_counts_as_the_frames_site(browser, site):
    html = f"<iframe src=http://other.test:{site.port}/next></iframe>"
    page = await browser("navigate", url=site.page("/f", html))
    while '"Delete"' not in page:
        page = await browser("snapshot")
    await browser("press", key="Shift")
    await browser("click", ref=re.search(r"iframe.*ref=(\w+)", page)[1])
    await browser("press", key="Enter")
    assert browser.scopes == ["site:site.test", "site:other.test", "site:other.test"]


async def test_a_deny_rule_for_an_action_names_its_site(browser, site):
    page = await browser("navigate", url=f"http://www.shop.test:{site.port}/")
    assert "browser_click(shop.test) forbids" in await browser("click", ref=ref(page, "Once"))
    assert browser.scopes == []
    assert '"Once"' in await browser("press", key="x")


async def test_a_reload_never_sends_a_form_again(browser, site):
    url = site.page("/p", "<form method=post action=/found><button name=n>Buy</button></form>")
    await browser("navigate", url=url)
    page = await browser("navigate", go="reload")
    assert site.paths.count("/p") == 2
    await browser("click", ref=ref(page, "Buy"))
    assert "send a form again" in await browser("navigate", go="reload")
    await browser("navigate", go="back")
    await browser("navigate", go="forward")
    assert site.paths.count("/found") == 1


async def test_keys_neither_paste_nor_stay_down(browser, site):
    html = "<input autofocus><script>onkeydown = e => document.title = e.ctrlKey</script>"
    await browser("navigate", url=site.page("/k", html))
    for key in ("Control+v", "ControlOrMeta+Shift+V", "MetaLeft+KeyV+a", "Shift+Insert"):
        assert "cannot be pasted" in await browser("press", key=key)
    assert "Unknown key" in await browser("press", key="Control+Nope")
    assert "Title: false" in await browser("press", key="v")


async def test_the_parts_of_a_long_snapshot_leave_nothing_out(browser, site):
    html = f"<script>alert('{'x' * 300}')</script>" + "".join(f"<p>n{n}." for n in range(1500))
    parts = [await browser("navigate", url=site.page("/l", html))]
    while more := re.search(r"offset=(\d+)\]$", parts[-1]):
        parts.append(await browser("snapshot", offset=int(more[1])))
    assert len(parts) > 1
    assert re.findall(r": n(\d+)\.", "".join(parts)) == [str(n) for n in range(1500)]


async def test_a_screenshot_of_an_endless_page_shows_its_top(browser, site):
    for height, cut in ((300_000, True), (900, False)):
        await browser("navigate", url=site.page("/t", f"<div style='height:{height}px'>x</div>"))
        said = await browser("screenshot", full_page=True)
        assert browser.model.requests[-1].messages[-1].images and ("the top" in said) == cut


async def test_uses_the_proxy_and_checks_certificates(browser, site, monkeypatch, tmp_path):
    with Site(certificate=make_certificate(tmp_path, "site.test")) as secure:
        assert "ERR_CERT_AUTHORITY_INVALID" in await browser("navigate", url=secure.url)
    with Site("me:secret@127.0.0.1", relays_to=site) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        assert "Title: Shop" in await browser("navigate", url=site.url)
        assert set(proxy.paths) == {f"127.0.0.1:{site.port}"}
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"


async def test_a_stuck_page_can_be_closed(make_raven, site):
    options = web_options(settings={"plugins.browser.timeout_seconds": 4})
    url = site.page("/s", "<script>onload = () => setTimeout(() => { for (;;); })</script>")
    async with make_raven(ScriptedModel(), "browser", **options) as raven:
        assert "does not respond" in await raven.call_tool("browser_navigate", url=url)
        assert await raven.call_tool("browser_tabs", action="close") == "No tab is open."
        assert "Title: Shop" in await raven.call_tool("browser_navigate", url=site.url)


def descendants(root):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [root]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("killed", [False, True])
async def test_the_browser_ends_with_raven(cli, endpoint, write, site, killed):
    write("config.toml", '[plugins.browser]\n[plugins.web]\nown_hosts = ["127.0.0.1"]')
    children = []

    def hold(handler):
        children.extend(descendants(raven.pid))
        if killed:
            raven.kill()
        handler.send_error(404)

    site.pages["/hold"] = hold
    endpoint.will(uses("browser_navigate", url=f"http://127.0.0.1:{site.port}/hold"), says("Done."))
    raven = cli.start("run", "Go.")
    output = raven.communicate(timeout=60)
    assert len(children) > 2
    assert killed or (raven.returncode, output[0]) == (0, "Done.\n"), output
    await until(lambda: not any(map(is_running, children)))

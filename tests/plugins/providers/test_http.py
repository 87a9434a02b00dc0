"""`Http` behaves the same on either of its transports."""

import asyncio
import gzip
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager
from importlib import import_module

import pytest

from raven_kernel import ModelError
from raven_wire import Http
from support.endpoint import Answer, events, refusal, whole

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 99\r\n\r\n"


@pytest.fixture(params=["aiohttp", "httpcore"])
async def http(request, monkeypatch):
    import_module("aiohttp")
    if request.param == "httpcore":
        monkeypatch.delitem(sys.modules, "aiohttp")
    yield (http := Http())
    await http.close()


async def post(http, url, seconds=30, body=b"{}", **headers):
    return [event async for event in http.events(url, headers, body, seconds)]


async def failure(*arguments, **options):
    with pytest.raises(ModelError) as raised:
        await post(*arguments, **options)
    return raised.value


@asynccontextmanager
async def raw_server(answer, then_waits=False, tls=None):
    """It gives those bytes, and then hangs up or falls silent."""
    over = asyncio.Event()

    async def serve(reader, writer):
        await reader.read(65536)
        writer.write(answer)
        if then_waits:
            await over.wait()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        over.set()


async def test_sends_the_same_request_and_keeps_no_cookie(http, endpoint):
    endpoint.will(whole({"a": 1}, Set_Cookie="b=1"), events({"a": 2}, "[DONE]"))
    url = endpoint.url.replace("//", "//ana:word@")
    assert await post(http, url) + await post(http, url) == [{"a": 1}, {"a": 2}]
    assert endpoint.requests[1].headers == {
        "host": endpoint.root.removeprefix("http://"),
        "content-type": "application/json",
        "content-length": "2",
        "user-agent": "raven",
        "authorization": "Basic YW5hOndvcmQ=",
    }


async def test_a_malformed_answer_does_not_quote_the_address(http):
    async with raw_server(b"HTTP/1.1 200 OK\r\nbad name: 1\r\n\r\n") as url:
        error = await failure(http, f"{url}/v1?key=hidden")
    assert error.kind == "network"
    assert "hidden" not in str(error)


async def test_reads_compression_long_headers_and_pages(http, endpoint):
    endpoint.will(
        Answer(gzip.compress(b"{}"), 200, {"Content-Encoding": "gzip", "A": "a" * 20_000})
    )
    endpoint.pages["/v1?m=a%2Fb"] = whole({"a": 1})
    assert await post(http, endpoint.url) == [{}]
    assert await http.look_up(f"{endpoint.url}?m=a%2Fb", {}) == {"a": 1}


async def test_a_key_follows_no_redirect(http, endpoint, second_endpoint):
    endpoint.will(refusal(307, Location=second_endpoint.url))
    await failure(http, endpoint.url, Authorization="Bearer sk-secret-1")
    assert not second_endpoint.requests


@pytest.mark.parametrize(
    ("answer", "waits", "kind"),
    [
        (b"", True, "timeout"),
        (HEAD, True, "timeout"),
        (b"", False, "network"),
        (HEAD + b"data: {}\n\n", False, "network"),
        (b"nonsense\r\n\r\n", False, "network"),
    ],
)
async def test_a_broken_answer_has_its_kind(http, answer, waits, kind):
    async with raw_server(answer, waits) as url:
        assert (await failure(http, url, 0.3 if waits else 30)).kind == kind
    assert (await failure(http, url)).kind == "network"


@pytest.mark.parametrize("trusted", [False, True])
async def test_certificates_are_checked_against_ssl_cert_file(http, trusted, monkeypatch):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1",
        shell=True,
        check=True,
        capture_output=True,
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("cert", "key")
    async with raw_server(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", True, tls) as url:
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", "cert")
            assert await post(http, url) == [{}]
        else:
            assert "CERTIFICATE_VERIFY_FAILED" in str(await failure(http, url))

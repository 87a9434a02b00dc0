"""Puts test servers into the settings file, on stdio or on loopback HTTP."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import tomlkit

from support import mcp_server

# Follows the redirects of a login, as the user's browser would.
BROWSER = f"{sys.executable} -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' %s"


def configure(home, name, **table):
    home.mkdir(exist_ok=True)
    with (home / "config.toml").open("a") as file:
        file.write(tomlkit.dumps({"plugins": {"mcp": {"servers": {name: table}}}}))


class Stdio:
    """A tool that is given by name alone is read-only."""

    def __init__(self, home, name, *tools, plan=(), wrapper=(), extra=(), **settings):
        self.file = home.parent / f"{name}.json"
        self.offers(*tools, **dict(plan))
        command, *args = *wrapper, sys.executable, "-IS", mcp_server.__file__, str(self.file)
        configure(home, name, command=command, args=[*args, *extra], **settings)

    def offers(self, *tools, **plan):
        entries = [mcp_server.offer(each) if isinstance(each, str) else each for each in tools]
        self.file.write_text(json.dumps({"tools": entries, **plan}))

    @property
    def pids(self):
        return numbers(self.file.with_suffix(".pids"))

    @property
    def calls(self):
        return lines(self.file.with_suffix(".calls"))


def lines(file: Path):
    return file.read_text().splitlines() if file.exists() else []


def numbers(file):
    return list(map(int, lines(file)))


class Http(ThreadingHTTPServer):
    """A server with sessions. With a `token`, it wants that one, and is its own OAuth issuer."""

    def __init__(self, *tools, token=None, lost=404):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/mcp"
        self.behaviour = mcp_server.Behaviour({"tools": list(map(mcp_server.offer, tools))})
        self.token, self.lost, self.session, self.calls = token, lost, 0, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def expire_session(self):
        self.session += 1

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def refusal(credentials):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": -1, "message": f"bad: {credentials}"}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        root, address = self.server.root, urlsplit(self.path)
        if address.path == "/.well-known/oauth-protected-resource/mcp":
            self.give(200, {"resource": self.server.url, "authorization_servers": [root]})
        elif address.path == "/.well-known/oauth-authorization-server":
            kinds = ("authorization", "token", "registration")
            endpoints = {f"{kind}_endpoint": f"{root}/{kind}" for kind in kinds}
            self.give(
                200, {"issuer": root, "code_challenge_methods_supported": ["S256"], **endpoints}
            )
        elif address.path == "/authorization":
            query = dict(parse_qsl(address.query))
            back = urlencode({"code": "c", "state": query["state"]})
            self.give(302, Location=f"{query['redirect_uri']}?{back}")
        else:
            self.give(405)

    def do_DELETE(self):
        self.give(200)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/sse":
            return self.give(405)
        if self.path == "/registration":
            return self.give(201, {**json.loads(body), "client_id": "raven"})
        if self.path == "/token":
            tokens = {"access_token": server.token, "refresh_token": "again"}
            return self.give(200, {"token_type": "Bearer", **tokens})
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.give(
                401, refusal(self.headers["Authorization"]), **{"WWW-Authenticate": "Bearer"}
            )
        message = json.loads(body)
        if message["method"] != "initialize" and self.headers["Mcp-Session-Id"] != str(
            server.session
        ):
            return self.give(server.lost, {"error": "No valid session"})
        if message["method"] == "tools/call":
            server.calls.append(message["params"]["name"])
            if message["params"]["name"] == "drop":
                return None
        answer = server.behaviour.answer(message)
        return self.give(200 if answer else 202, answer, **{"Mcp-Session-Id": server.session})

    def give(self, status, body=None, **headers):
        content = json.dumps(body).encode() if body else b""
        self.send_response(status)
        fixed = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (fixed | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass

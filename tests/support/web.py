"""A web site, a proxy and a resolver, all on loopback."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from raven_web import RESOLVER


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        site.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        page = site.pages.get(self.path.partition("?")[0], (404, {}, b""))
        with suppress(OSError):
            if callable(page):
                page(self)
                return
            status, headers, content = page
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        port = int(self.path.rpartition(":")[2])
        if not (self.server.relays_to and port == self.server.relays_to.port):
            self.send_error(403)
            return
        with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    """It also tunnels as a proxy does, though only to the site `relays_to`."""

    def __init__(self, name="site.test", certificate=None, relays_to=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.relays_to = relays_to
        self.pages, self.requests, self.connections = {}, [], 0
        self.port = self.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://{name}:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def page(self, path, content, kind="text/html; charset=utf-8", status=200, **headers):
        content = content.encode() if isinstance(content, str) else content
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, {"Content-Type": kind, **headers}, content
        return self.url + path

    def text(self, path, content):
        return self.page(path, content, "text/plain")

    def redirect(self, path, to):
        return self.page(path, "", status=302, Location=to)

    @property
    def paths(self):
        return [request.path for request in self.requests]


class Resolver:
    """Names under .test are on loopback, and no other name exists."""

    def __init__(self):
        self.asked, self.answers = [], {}

    async def __call__(self, host):
        self.asked.append(host)
        if not host.endswith(".test"):
            raise socket.gaierror(host)
        return self.answers.get(host, ["127.0.0.1"])


def web_options(resolver=None, settings=(), **web):
    web = {"own_hosts": ["site.test", "other.test"], **web}
    return {
        "services": {RESOLVER: resolver or Resolver()},
        "settings": {f"plugins.web.{key}": value for key, value in web.items()} | dict(settings),
    }


def make_certificate(folder, name):
    """A self-signed certificate and its key, in one file."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    certificate.write_text(certificate.read_text() + key.read_text())
    return certificate

"""`raven plugins search`, and what a catalogue may say."""

import json
import ssl
import time
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from threading import Thread

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from raven_manager import catalogues
from raven_manager.command import plugins

ROOT = Path(__file__).resolve().parents[3]
WEATHER = 'format = 1\n[plugins.weather]\ninstall = "sky>=1"\ndescription = "Rain \\u001b[2J, sun"'


@pytest.fixture
def search(write):
    def search(*places, words=()):
        write("config.toml", f"plugins.manager.catalogues = {json.dumps(places)}")
        done = CliRunner().invoke(plugins, ["search", "--json", *words], catch_exceptions=False)
        found = [each for each in json.loads(done.stdout) if each["catalogue"] != "raven"]
        return found, done.stderr

    return search


@pytest.fixture
def site(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            moved = {"/moved": "/ok", "/circle": "/circle", "/plain": f"http://{address}/ok"}
            self.send_response(302 if self.path in moved else 404 if "lost" in self.path else 200)
            self.send_header("Location", moved.get(self.path, ""))
            self.end_headers()
            with suppress(OSError):
                while self.path in ("/endless", "/slow"):
                    self.wfile.write(b"#" * (100_000 if self.path == "/endless" else 1))
                    time.sleep(0.001)
                self.wfile.write(WEATHER.encode())

        def log_message(self, *arguments):
            pass

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, SHA256())
    )
    private = key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.NoEncryption())
    (pem := tmp_path / "site.pem").write_bytes(
        certificate.public_bytes(keys.Encoding.PEM) + private
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        address = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://{address}"
        server.shutdown()


def test_our_catalogue_is_the_workspace(cli):
    listed = {e.pop("name"): e for e in json.loads(cli("plugins", "search", "--json").stdout)}
    kinds = tomllib.loads(Path(catalogues.__file__).with_name("ours.toml").read_text())
    for file in ROOT.glob("raven_plugins/*/*/pyproject.toml"):
        project, name = tomllib.loads(file.read_text())["project"], file.parent.name
        assert kinds[file.parents[1].name][name] == project["description"]
        assert listed.pop(name)["distribution"] == project["name"]
        for group in ("raven.plugins", "raven.optional"):
            assert set(project.get("entry-points", {}).get(group, ())) <= {name}
    assert listed == {}


def test_all_words_must_match_and_the_first_catalogue_wins(cli, search, write):
    write("one.toml", b"\xef\xbb\xbf" + WEATHER.replace("\n", "\r\n").encode())
    write("two.toml", WEATHER.replace("sky", "other"))
    assert search("one.toml", words=["rain", "snow"])[0] == []
    (found,), _ = search("one.toml", "two.toml", words=["RAIN", "weath"])
    assert (found["install"], found["installed"]) == ("sky>=1", False)
    printed = cli("plugins", "search", "rain").stdout
    assert "weather" in printed and "\x1b" not in printed


@pytest.mark.parametrize(
    ("name", "install"),
    [
        ("x", "--index-url=https://example.invalid"),
        ("x", "-e ."),
        ("x", "sky --no-deps"),
        ("x", "sky\n--pre"),
        ("x", "sky @ https://example.invalid/a.whl --pre"),
        ("x", "sky @ http://example.invalid/a.whl"),
        ("x", "sky @ https://example.invalid/${OPENAI_API_KEY}.zip"),
        ("x", "./folder"),
        ("x", "sky.tar.gz"),
        ("x", "Raven_Kernel"),
        ("x", "raven-plugin-ssh @ https://example.invalid/a.zip"),
        ("x", 1),
        ("Ask-User", "sky"),
        ("raven.plugin.web", "sky"),
        ("-x", "sky"),
        ("d\u043ecker", "sky"),
    ],
)
def test_an_entry_cannot_give_options_or_take_our_names(search, write, name, install):
    write("c.toml", f"{WEATHER}\n[plugins.{json.dumps(name)}]\ninstall = {json.dumps(install)}")
    found, said = search("c.toml")
    assert [each["name"] for each in found] == ["weather"] and "is left out" in said


@given(st.lists(st.sampled_from([*"a-@ ;[]\n#=.", "--pre", "https://h/", ">=1", "raven-kernel"])))
def test_whatever_is_accepted_is_one_requirement(search, write, parts):
    write("c.toml", f"format = 1\n[plugins.x]\ninstall = {json.dumps('a' + ''.join(parts))}")
    for each in search("c.toml")[0]:
        assert Requirement(each["install"]).name[0] == "a" and " -" not in each["install"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"format = 2", "format = 1"),
        (b"format = 1\nplugins = 3", "[plugins.NAME]"),
        (b"<html>", "not TOML"),
        (b"\xff", "not TOML"),
        (b"a = " + b"[" * 5000, "not TOML"),
        (b"#" * 2_000_001, "larger than"),
    ],
    ids=range(6),
)
def test_a_bad_catalogue_is_named_and_the_others_are_read(search, write, content, message):
    write("bad.toml", content)
    write("good.toml", WEATHER)
    found, said = search("bad.toml", "good.toml")
    assert len(found) == 1 and "bad.toml" in said and message in said


def test_a_name_is_not_sent_to_the_index_while_a_catalogue_is_unread(cli, write, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write("config.toml", 'plugins.manager.catalogues = ["lost.toml"]')
    assert "Cannot read the catalogue lost" in cli("plugins", "install", "weather").stderr


def test_https(search, site, write):
    assert search(f"{site}/moved")[0][0]["install"] == "sky>=1"
    failing = {"endless": "larger than", "plain": "only https", "circle": "302", "lost": "404"}
    for path, message in failing.items():
        assert message in search(f"{site}/{path}")[1]
    assert "only https" in search(site.replace("https", "http"))[1]
    assert "hush" not in search(f"{site}/lost?token=hush".replace("//", "//me:hush@"))[1]


def test_a_catalogue_that_trickles_is_given_up(search, site, monkeypatch):
    monkeypatch.setattr(catalogues, "MAX_SECONDS", 0.3)
    assert "took more than" in search(f"{site}/slow")[1]

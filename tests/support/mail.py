"""Mail as people's providers sign it, a DNS server with their key, and an SMTP server."""

import base64
import socket
import socketserver
import ssl
import threading
from collections import deque
from contextlib import contextmanager
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import cache

import dkim
import dns.message
import dns.rcode
import dns.resolver
import dns.rrset
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import rsa

RAVEN, ANA, BOB = "raven@home.test", "ana@people.test", "bob@people.test"
PASSWORD = 'an "odd" pass\\word'
SIGNED = ["from", "to", "subject", "date"]


@cache
def key():
    return rsa.generate_private_key(65537, 1024)


@cache
def authority():
    return trustme.CA()


@cache
def certificate():
    return authority().issue_cert("127.0.0.1")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def draft(text="hello", sender=ANA, answering=None, **headers):
    mail = EmailMessage()
    usual = {"From": sender, "To": RAVEN, "Subject": "Plans", "Date": formatdate(usegmt=True)}
    usual["Message_ID"] = make_msgid(domain="people.test")
    if answering:
        usual |= {"Subject": answering["Subject"], "In_Reply_To": answering["Message-ID"]}
    for name, value in (usual | headers).items():
        if value is not None:
            mail.set_raw(name.replace("_", "-"), str(value))
    mail.set_content(text)
    return mail


def wire(mail):
    if isinstance(mail, bytes):
        return mail
    return mail.as_bytes(policy=policy.SMTP.clone(refold_source="none"))


def signed(mail, domain="people.test", selector="s", covering=SIGNED, **options):
    private = key().private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption()
    )
    raw, names = wire(mail), [each.encode() for each in covering]
    options |= {"include_headers": names, "canonicalize": (b"relaxed", b"relaxed")}
    return dkim.sign(raw, selector.encode(), domain.encode(), private, **options) + raw


@contextmanager
def name_server(monkeypatch):
    """Every domain has the same key. Gives the set of selectors for which the server fails."""
    public = (
        key().public_key().public_bytes(forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo)
    )
    record, failing = f'"v=DKIM1; " "p={base64.b64encode(public).decode()}"', set()

    def answer(request, client, server):
        response = dns.message.make_response(dns.message.from_wire(request[0]))
        name = response.question[0].name
        if name[0] == b"gone":
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif name[0].decode() in failing:
            response.set_rcode(dns.rcode.SERVFAIL)
        else:
            response.answer.append(dns.rrset.from_text(name, 0, "IN", "TXT", record))
        request[1].sendto(response.to_wire(), client)

    with socketserver.UDPServer(("127.0.0.1", 0), answer) as server:
        resolver = dns.resolver.Resolver(configure=False)
        resolver.port, resolver.nameservers = server.server_address[1], ["127.0.0.1"]
        monkeypatch.setattr(dns.resolver, "default_resolver", resolver)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield failing
        finally:
            server.shutdown()


class Smtp:
    """`refusals` are its next answers to DATA."""

    def __init__(self, security="starttls", **options):
        self.mails, self.recipients, self.logins, self.refusals = [], [], [], deque()
        self.port, context = free_port(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate().configure_cert(context)
        options |= {
            "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
            "tls": {"ssl_context": context, "auth_require_tls": False},
            "none": {"auth_require_tls": False},
        }[security]
        self._server = Controller(
            self,
            "127.0.0.1",
            self.port,
            server_hostname="smtp",
            authenticator=self._login,
            **options,
        )

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *error):
        self._server.stop()

    def texts(self):
        bodies = (mail.get_body(["plain"]).get_content() for mail in self.mails)
        return [each.strip().replace("\r\n", "\n") for each in bodies]

    def _login(self, server, session, envelope, mechanism, given):
        self.logins.append(given.password.decode())
        return AuthResult(success=given.password.decode() == PASSWORD, handled=False)

    async def handle_QUIT(self, server, session, envelope):
        self.on_quit()
        return "221 Bye"

    def on_quit(self):
        pass

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.popleft()
        self.recipients.append(envelope.rcpt_tos)
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


def table(folder, /, **changes):
    """The plugin's settings, with the authority's certificate put into that folder."""
    authority().cert_pem.write_to_path(file := folder / "ca.pem")
    hosts = {"imap_host": "127.0.0.1", "smtp_host": "127.0.0.1", "ca_file": str(file)}
    return {"address": RAVEN, "password": PASSWORD, **hosts, **changes}

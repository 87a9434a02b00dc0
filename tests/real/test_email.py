"""The email channel in a gateway, against Dovecot and aiosmtpd, on loopback and with TLS."""

import asyncio
import grp
import json
import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from imapclient import IMAPClient

from raven_broker import BROKER, Question
from raven_email import Settings, diagnose, imap
from raven_gateway import Gateway
from raven_kernel import (
    File,
    Message,
    ModelResponse,
    Provider,
    Raven,
    RavenError,
    Turn,
    in_thread,
    tool,
)
from raven_kernel.testing import call
from support import debian
from support.checks import until, wait_for
from support.mail import (
    ANA,
    BOB,
    PASSWORD,
    Smtp,
    certificate,
    draft,
    free_port,
    name_server,
    signed,
    table,
    wire,
)
from support.plugins import plugin, toolbox

CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
auth_failure_delay = 0
mail_location = maildir:{folder}/mail/%n
passdb {{
  driver = passwd-file
  args = {folder}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail/%n
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {plain}
  }}
  inet_listener imaps {{
    port = {tls}
  }}
}}
"""


@contextmanager
def running_dovecot(more=""):
    program = debian.program("dovecot", "dovecot-imapd")
    user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
    # Dovecot does not read mail as root, and pytest's folders are closed to others.
    with tempfile.TemporaryDirectory(prefix="dovecot") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "mail").mkdir()
        os.chown(folder / "mail", user.pw_uid, user.pw_gid)
        server = SimpleNamespace(folder=folder, plain=free_port(), tls=free_port())
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        (folder / "config").write_text(CONFIG.format(**vars(server), **names) + more)
        (folder / "passwords").write_text(f"raven@home.test:{{PLAIN}}{PASSWORD}\n")
        certificate().private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        log = folder / "log"
        with subprocess.Popen([program, "-F", "-c", folder / "config"]) as process:
            try:
                wait_for(lambda: process.poll() or (log.exists() and "starting" in log.read_text()))
                assert process.poll() is None
                yield server
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def dovecot():
    with running_dovecot() as server:
        yield server


class Echo(Provider):
    """It repeats what the conversation has been told. `use NAME {…}` calls that tool."""

    name = "echo"

    async def complete(self, request, emit):
        last = request.messages[-1]
        if last.role == "user" and "use " in last.text:
            name, _, arguments = last.text.partition("use ")[2].split("\n")[0].partition(" ")
            return ModelResponse(call(name, **json.loads(arguments or "{}")))
        heard = [each.text for each in request.messages if each.role != "assistant"]
        return ModelResponse(
            Message("assistant", " | ".join(heard).replace("Subject: Plans\n\n", ""))
        )


@tool
async def draw(turn: Turn) -> File:
    """Make a file."""
    (turn.workspace / "a.bin").write_bytes(b"picture")
    return File("a.bin")


@tool
async def consult(turn: Turn) -> str:
    """Ask the person."""
    answer = await turn.raven.service(BROKER).ask(
        Question(text="Which?", choices=("red", "blue")), turn
    )
    return f"chose {answer.choice}"


@tool
async def risk(turn: Turn) -> str:
    """Ask for two approvals."""
    question = Question(text="May I?", choices=("yes",), kind="approval")
    return str([(await turn.raven.service(BROKER).ask(question, turn)).choice for _ in range(2)])


class Office:
    """A new folder on the server, and gateways that read it."""

    def __init__(self, dovecot, smtp, scratch, events):
        self.dovecot, self.smtp, self.events, self.folder = (
            dovecot,
            smtp,
            events,
            os.urandom(4).hex(),
        )
        self.client = IMAPClient("127.0.0.1", dovecot.plain, ssl=False)
        self.client.login("raven@home.test", PASSWORD)
        self.client.create_folder(self.folder)
        ports = {"imap_port": dovecot.tls, "imap_security": "tls", "smtp_port": smtp.port}
        self.table = table(scratch, **ports, folder=self.folder, poll_seconds=600)

    def deliver(self, *mails):
        for mail in mails:
            self.client.append(self.folder, wire(mail))

    def write(self, *arguments, **options):
        self.deliver(signed(mail := draft(*arguments, **options)))
        return mail

    def gateway(self, **changes):
        async def register_providers():
            return [Echo()]

        settings = {f"plugins.email.{k}": v for k, v in (self.table | changes).items() if v}
        settings["plugins.access.owners"] = [f"email:{ANA}", f"email:{BOB}"]
        settings["plugins.access.chats"] = ["email:cy@people.test"]
        return Gateway(
            plugins=["email", plugin("provider", register_providers), toolbox(draw, consult, risk)],
            only=["sessions", "broker"],
            without=["control"],
            settings=settings | {"model": "echo/one"},
            listener=lambda event, turn: self.events.append(event),
        )

    async def sees(self, count):
        await until(lambda: len(self.smtp.mails) >= count)
        return self.smtp.texts()

    def doveadm(self, *arguments):
        command = [
            debian.program("doveadm", "dovecot-imapd"),
            "-c",
            self.dovecot.folder / "config",
            *arguments,
        ]
        subprocess.run(command, check=True, capture_output=True)


@pytest.fixture
def failing_selectors(monkeypatch):
    with name_server(monkeypatch) as failing:
        yield failing


@pytest.fixture
def office(dovecot, tmp_path, events, failing_selectors, monkeypatch):
    # Dovecot holds back news for half a second in an IDLE, so looking early is quicker.
    monkeypatch.setattr("raven_email.transport.FIRST_WAIT", 0.03)
    with Smtp() as smtp:
        office = Office(dovecot, smtp, tmp_path, events)
        yield office
        office.client.shutdown()


async def listening(gateway):
    await until(lambda: gateway.lines["email"].status()["health"] == "healthy")


async def test_a_thread_is_a_conversation_that_outlives_a_restart(office):
    office.write("old mail")
    async with office.gateway() as gateway:
        await listening(gateway)
        first = office.write("one", Reply_To="eve@evil.test", Cc=BOB)
        assert await office.sees(1) == ["one"]
    (answer,) = office.smtp.mails
    assert (answer["Subject"], answer["In-Reply-To"]) == ("Re: Plans", first["Message-ID"])
    assert answer["Auto-Submitted"] == "auto-replied" and "Cc" not in answer
    second = office.write("two\n\nOn 4 Jan 2027, Raven wrote:\n> one", answering=answer)
    office.deliver(signed(first))
    async with office.gateway(imap_port=office.dovecot.plain, imap_security="starttls"):
        assert await office.sees(2) == ["one", "one | two"]
        office.write("mine now", sender=BOB, answering=answer, Subject="Plans")
        await office.sees(3)
        office.write("apart")
        assert (await office.sees(4))[2:] == ["mine now", "apart"]
    assert office.smtp.recipients == [[ANA], [ANA], [BOB], [ANA]]
    assert office.smtp.mails[1]["References"].split() == [
        answer["Message-ID"],
        second["Message-ID"],
    ]


async def test_bad_mail_gets_no_answer_and_blocks_nothing(office, notices, failing_selectors):
    nested = draft(Subject="deep")
    nested.set_content("<div>" * 3000, subtype="html")
    failing_selectors.add("down")
    async with office.gateway(poll_seconds=0.2) as gateway:
        await listening(gateway)
        office.deliver(
            draft("forged"),
            b"\xff no mail at all",
            wire(draft()) + (b"x" * 998 + b"\r\n") * 36_001,
            signed(nested),
            signed(draft("stranger", sender="eve@people.test")),
            signed(draft("away", Auto_Submitted="auto-replied")),
            signed(draft("late"), selector="down"),
            signed(draft("good")),
        )
        assert await office.sees(1) == ["good"]
        failing_selectors.clear()
        assert await office.sees(2) == ["good", "late"]
    for why in ("nothing proves", "malformed", "larger than", "asks to be let in", "tried again"):
        assert why in notices()


async def test_files_go_both_ways_and_a_question_is_answered_by_reply(office, home):
    mail, content = draft("use draw"), os.urandom(1_600_000)
    mail.add_attachment(content, "application", "pdf", filename="../plan.pdf")
    async with office.gateway() as gateway:
        await listening(gateway)
        office.deliver(signed(mail))
        assert "plan.pdf" in (await office.sees(1))[0]
        assert [each.get_content() for each in office.smtp.mails[0].iter_attachments()] == [
            b"picture"
        ]
        assert [each.read_bytes() for each in home.glob("workspace/inbox/*/plan.pdf")] == [content]
        office.write("use consult")
        await office.sees(2)
        office.write("2\n\nSent from my iPhone\n\n> Which?", answering=office.smtp.mails[1])
        assert (await office.sees(3))[2].endswith("chose 1")


async def test_a_yes_grants_only_the_request_that_it_answers(office):
    async with office.gateway() as gateway:
        await listening(gateway)
        office.write("use risk")
        for count, text, answered in [(1, "yes", 0), (2, "Yes", 0), (3, "no", 2)]:
            await office.sees(count)
            await until(lambda: not gateway.lines["email"].outbox.has_letters_for(chat(gateway)))
            office.write(text, answering=office.smtp.mails[answered])
        texts = await office.sees(4)
    assert "still waits" in texts[2] and texts[3].endswith("[0, None]")


def chat(gateway):
    (pending,) = gateway.questions.pending.values()
    return pending.turn.request.actor.chat


async def test_a_yes_counts_above_the_usual_signature_and_not_above_a_condition(office):
    async with office.gateway() as gateway:
        await listening(gateway)
        office.write("use risk\n\nAna\nCEO, People Ltd")
        answers = [
            "Ana\nPS: only the first",
            "Ana\nPS: only the first",
            "Best,\nAna\nCEO, People Ltd",
        ]
        for count, text in enumerate([*(f"yes\n\n{each}" for each in answers), "no\nAna"], 1):
            await office.sees(count)
            await until(lambda: not gateway.lines["email"].outbox.has_letters_for(chat(gateway)))
            office.write(text, answering=office.smtp.mails[-1], Subject=f"Re: {count}")
        texts = await office.sees(5)
    assert ["still waits" in each for each in texts] == [False, True, True, False, False]
    assert texts[4].endswith("[0, None]")


async def test_the_message_tool_writes_to_an_allowed_address_alone(office, home):
    async with office.gateway() as gateway:
        await listening(gateway)
        (home / "workspace/a.txt").write_text("notes")
        office.write('use message {"chat": "email:eve@people.test", "text": "psst"}')
        assert "not allowed" in (await office.sees(1))[0]
        office.write(
            'use message {"chat": "email:cy@people.test", "text": "hi", "files": ["a.txt"]}'
        )
        await office.sees(3)
    assert sorted(office.smtp.recipients) == [[ANA], [ANA], ["cy@people.test"]]
    [mail] = [each for each in office.smtp.mails if each["To"] != ANA]
    assert (mail["Subject"], mail["References"]) == ("Message from Raven", None)
    assert [each.get_content() for each in mail.iter_attachments()] == ["notes"]


async def test_past_the_bound_a_sender_is_told_once_and_a_stranger_never(office, notices):
    async with office.gateway(mails_per_hour=1) as gateway:
        await listening(gateway)
        for number in range(3):
            office.write(f"knock {number}", sender="eve@people.test")
        office.write("ticket 1")
        await office.sees(1)
        await until(lambda: not asyncio.run(gateway.mailbox.counts())["outbox"])
        later = datetime.now() + timedelta(seconds=2)  # the server's dates have whole seconds
        for mail in (second := draft("ticket 2"), draft("ticket 3"), draft("/stop")):
            office.client.append(office.folder, signed(mail), msg_time=later)
        await office.sees(3)
    assert office.smtp.recipients == [[ANA]] * 3 and notices().count("autoresponder") == 2
    [told] = [each for each in office.smtp.mails if each["In-Reply-To"] == second["Message-ID"]]
    assert "for 15 minutes" in told.get_body(["plain"]).get_content()


async def test_a_mail_that_could_not_be_stored_comes_again(office, monkeypatch):
    async def full_disk(*arguments):
        monkeypatch.setattr(gateway.mailbox, "receive", working)
        raise RavenError("the disk is full")

    async with office.gateway() as gateway:
        await listening(gateway)
        working = gateway.mailbox.receive
        monkeypatch.setattr(gateway.mailbox, "receive", full_disk)
        office.smtp.refusals.append("451 greylisted")
        office.write("kept")
        assert await office.sees(1) == ["kept"]


async def test_a_cut_connection_and_a_renumbered_folder_lose_and_double_nothing(office):
    office.client.append(
        office.folder, signed(draft("old")), msg_time=datetime.now() - timedelta(hours=1)
    )
    async with office.gateway() as gateway:
        await listening(gateway)
        office.write("one")
        await office.sees(1)
    office.write("two")
    office.doveadm(
        "mailbox", "update", "-u", "raven@home.test", "--uid-validity", "7", office.folder
    )
    async with office.gateway():
        assert await office.sees(2) == ["one", "two"]
        office.doveadm("kick", "raven@home.test")
        again = IMAPClient("127.0.0.1", office.dovecot.plain, ssl=False)
        with again:
            again.login("raven@home.test", PASSWORD)
            again.append(office.folder, signed(draft("three")))
        assert await office.sees(3) == ["one", "two", "three"]


async def test_idle_ends_when_mail_comes(office, tmp_path):
    settings = Settings(**office.table)
    async with imap.opened(settings.imap, office.folder, settings.tls(tmp_path)) as folder:
        folder.look()
        idling = asyncio.create_task(in_thread(folder.idle, 600))
        await until(lambda: office.deliver(draft()) or idling.done())
        await idling
        assert folder.idles and folder.look()[1] > 0


async def test_a_server_without_idle_is_polled(tmp_path, events, failing_selectors):
    with running_dovecot("imap_capability = IMAP4rev1\n") as dovecot, Smtp() as smtp:
        office = Office(dovecot, smtp, tmp_path, events)
        assert not office.client.has_capability("IDLE")
        async with office.gateway(poll_seconds=0.1) as gateway:
            await listening(gateway)
            office.write("polled")
            assert await office.sees(1) == ["polled"]
        office.client.shutdown()


async def test_a_connection_that_falls_silent_is_replaced(office, notices, monkeypatch):
    monkeypatch.setattr(
        "raven_email.transport.Email.stall_seconds", property(lambda self: 0.4, lambda *_: None)
    )
    async with office.gateway():
        await until(lambda: "no sign of life" in notices())
        office.write("after the stall")
        assert await office.sees(1) == ["after the stall"]


async def test_the_doctor_says_what_to_set(office):
    async def told(**changes):
        found = await diagnose(Raven(), True, Settings(**office.table | changes))
        return " ".join(f"{each.status}: {each.text} {each.mend}" for each in found)

    results = "mx.home.test; spf=pass smtp.mailfrom=people.test; dmarc=pass header.from=people.test"
    assert "Write to raven@home.test" in await told()
    office.deliver(draft(Authentication_Results=results))
    assert "set authserv_id = 'mx.home.test'" in await told()
    assert (await told(authserv_id="mx.home.test")).count("ok: ") == 2
    assert (await told(ca_file=None)).count("is not trusted") == 2
    assert (await told(password="wrong")).count("app password") == 2
    assert "Cannot open the folder" in await told(folder="Nowhere")
    assert "is no PEM" in await told(ca_file="missing.pem")

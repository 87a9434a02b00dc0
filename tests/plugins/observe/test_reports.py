"""Reports: no secret reaches one, it still replays, and a stranger's is only data."""

import copy
import gzip
import hashlib
import io
import json
import random
import tarfile
from dataclasses import replace

import pytest

from raven_kernel import APPROVER, Image, ModelError, ToolError, tool
from raven_kernel.testing import ScriptedModel, call, say
from raven_tracing import Folder
from raven_trajectory.archives import read_archive, write_archive
from raven_trajectory.bundle import BadBundle, Bundle
from raven_trajectory.player import Plan
from raven_trajectory.redacting import redact, residuals
from raven_trajectory.replaying import replay
from support.endpoint import says, uses
from support.leaks import ENCODINGS, SHAPED, jumble, leaks
from support.plugins import Person, plugin, toolbox


@tool(read_only=True)
def echo(text: str = "", more: dict | None = None, fail: bool = False) -> str:
    """Echo."""
    if fail:
        raise ToolError(text)
    return text


@tool(read_only=True)
def photo() -> Image:
    """Photo."""
    return Image.from_bytes(b"what the camera saw")


@tool(ask=True)
def launch() -> str:
    """Launch."""
    return "launched"


TOOLS = toolbox(echo, photo, launch)


@pytest.fixture
def record(make_raven, home):
    async def record(*steps, text="Go.", session="s", plugins=(), **options):
        async with make_raven(ScriptedModel(*steps), TOOLS, *plugins, **options) as raven:
            await raven.run(text, session=session)
        return Bundle.of("a", Folder(home).session(session))

    return record


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """The text of the bundle's report, which must replay here and in another home."""

    async def shared(bundle):
        before = copy.deepcopy(bundle.files())
        write_archive(redact(bundle), file := tmp_path / "report.tar.gz", replace=True)
        assert bundle.files() == before
        with monkeypatch.context() as patch:
            for _ in range(2):
                outcome = await replay(read_archive(file).traces, Plan(True), {"plugins": [TOOLS]})
                assert (outcome.divergences, outcome.stopped) == ([], None)
                patch.setenv("RAVEN_HOME", str(tmp_path / "elsewhere"))
        return gzip.decompress(file.read_bytes()).decode()

    return shared


@pytest.mark.parametrize("seed", range(len(ENCODINGS)))
async def test_no_planted_secret_reaches_a_report(
    seed, record, shared, write, workspace, monkeypatch
):
    rng = random.Random(seed)
    cores = [jumble(rng, 14) + "7a" for _ in range(6)]
    odd = ['"', "\\", "/+", " ", "é", "密", "&=", "😀", "%"]
    held = [f"k{rng.choice(odd)}{core}{rng.choice(odd)}z" for core in cores]
    monkeypatch.setenv("KNOWN_WHILE_RECORDING_TOKEN", held[0])
    places = iter(range(seed, 1000))

    def planted():
        """Over the seeds, each place has each secret in each encoding."""
        ways, place = list(ENCODINGS.values()), next(places)
        texts = [ways[(place + n) % len(ways)](each, rng) for n, each in enumerate(held)]
        text, core = SHAPED[rng.choice(sorted(SHAPED))](rng)
        cores.append(core)
        return " ; ".join([*texts, text])

    (workspace / "AGENTS.md").write_text(planted())
    answer = say(planted())
    bundle = await record(
        ModelError("server", planted()),
        [call("echo", text=planted(), more={planted(): [planted()]}), call("launch")],
        [call("echo", text=planted(), fail=True), call("echo", **{planted(): 1})],
        call("write_file", path="a.txt", content=planted()),
        replace(answer, reasoning=planted()),
        text=planted(),
        session=(session := f"chat {held[seed % 6]}"),
        services={APPROVER: Person(False, planted())},
    )
    bundle = await record(ModelError("auth", planted()), session=session)
    bundle.verdicts.append({"verdict": "fail", "why": planted()})
    bundle.session.append({"type": "message", "text": planted()})
    bundle.others["bug.json"] = {"description": planted()}

    monkeypatch.setenv("LATER_PASSWORD", held[1])
    monkeypatch.setenv("ODD_NAME", held[2])
    first, second = (json.dumps(each, ensure_ascii=False) for each in held[3:5])
    write(
        "config.toml",
        f"""
        profiles.off.set.api_key = {first}
        [plugins.mcp]
        enabled = false
        servers.s = {{ command = "x", env = {{ A = "${{ODD_NAME}}", B = {second} }} }}
        """,
    )
    write("secrets/mcp/s/tokens", json.dumps({"refresh_token": held[5]}))
    assert len(leaks(b"".join(bundle.files().values()).decode(), cores)) == len(cores)
    assert leaks(await shared(bundle), cores) == []


@pytest.mark.parametrize("kept", [12, 30])
async def test_a_secret_that_the_bound_cut_in_two_goes(kept, record, shared, monkeypatch):
    rng = random.Random(kept)
    first, (second, core) = f"two words {jumble(rng, 40)}", SHAPED["github"](rng)
    whole = f"{'.' * (990 - kept)}{first}{'.' * 999}{second}{'.' * (1000 - kept)}"

    @tool(read_only=True)
    def dump() -> str:
        """Dump."""
        return whole

    limit = {"limits.tool_output_characters": 2000}
    steps = call("dump"), say("Done.")
    bundle = await record(*steps, settings=limit, plugins=[plugin("dumper", tools=[dump])])
    monkeypatch.setenv("LATER_TOKEN", first)
    assert len(leaks(b"".join(bundle.files().values()).decode(), [first[10:], core])) == 2
    text = await shared(bundle)
    assert leaks(text, [first, core]) == []
    assert hashlib.sha256(whole.encode()).hexdigest()[:12] not in text


async def test_a_secret_that_one_place_gives_away_goes_everywhere(record, shared, monkeypatch):
    bundle = await record(
        call(
            "echo",
            text="one1secret2value",
            more={"password": "two1secret2value", "n": 918273645546},
        ),
        say("They are two1secret2value and b25lMXNlY3JldDJ2YWx1ZQ=="),
        text="Use Bearer one1secret2value",
    )
    monkeypatch.setenv("CARD_PIN", "918273645546")
    assert (
        leaks(await shared(bundle), ["one1secret2value", "two1secret2value", "918273645546"]) == []
    )


async def test_a_password_that_is_a_word_of_the_format_spoils_nothing(record, shared, write):
    bundle = await record(call("echo", text="a"), say("Done."))
    write("config.toml", 'profiles.a.set.api_key = "sist"\nprofiles.b.set.api_key = "2030"')
    assert '"assistant"' in await shared(bundle)


async def test_a_write_of_a_mask_is_refused_in_a_replay_too(record, shared, workspace, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", secret := "hush-0123456789")
    bundle = await record(
        call("write_file", path="a", content=secret),
        call("read_file", path="a"),
        call("write_file", path="a", content="[secret:SOME_TOKEN]"),
        say("Done."),
    )
    assert [each.status for each in bundle.traces[0].calls] == ["ok", "ok", "denied"]
    monkeypatch.delenv("SOME_TOKEN")
    await shared(bundle)


async def test_paths_names_hashes_and_blobs_go(record, shared, tmp_path, workspace, monkeypatch):
    monkeypatch.setenv("HOME", user := str(tmp_path / "quillon"))
    bundle = await record(
        [call("photo"), call("write_file", path=f"{workspace}/a", content=f"{user}/x by quillon")],
        call("echo", text="data:image/png;base64,c2Vlbi1ieS1ub2JvZHk=", more={"opaque": "kept"}),
        replace(say(f"See {workspace}/a"), opaque={"vendor": "signature-of-the-vendor"}),
    )
    child = await record(say("From a child."), session="child")
    bundle.others["children.json"] = child.spans
    bundle.artifacts |= child.artifacts
    text = await shared(bundle)
    gone = [
        str(tmp_path),
        "quillon",
        "signature-of",
        "c2Vlbi1ie",
        "d2hhdCB0aGUg",
        *bundle.artifacts,
    ]
    assert [each for each in gone if each in text] == []
    kept = ["See /workspace/a", "/home/user/x by user", '"opaque":"kept"', "From a child."]
    assert [each for each in kept if each not in text] == []
    once = redact(bundle)
    assert once.others["redaction.json"]["left_out"] == {"images": 1, "binary": 1, "opaque": 1}
    assert (residuals(once), redact(once).artifacts) == ([], once.artifacts)


def test_the_commands_write_a_private_file_and_show_what_is_left(
    cli, endpoint, workspace, monkeypatch
):
    odd = "Zq8Xk2Lm9Pw4Rt7Vb3Nc6Hd1Jf5"
    endpoint.will(uses("list_dir"), says(f"Try {odd}."))
    trace = json.loads(cli("run", "--json", "Use hush-0123456789.").stdout)["trace"]
    monkeypatch.setenv("SOME_TOKEN", "hush-0123456789")
    done = cli("trajectory", "report", trace, "--out", file := workspace / "r.tar.gz")
    assert (done.returncode, "Zq8X… (27)" in done.stdout, odd in done.stdout) == (0, True, False)
    assert file.stat().st_mode & 0o777 == 0o600
    with tarfile.open(file) as archive:
        assert {(e.uname, e.gname, e.uid, e.gid, e.mtime) for e in archive} == {("", "", 0, 0, 0)}
    assert cli("trajectory", "replay", file, "--strict").returncode == 0

    first = file.read_bytes()
    bug = (
        "trajectory",
        "report-bug",
        trace,
        "--out",
        file,
        "-d",
        "Sent hush-0123456789",
        "-e",
        "No",
    )
    done = cli(*bug)
    assert (done.returncode, "add --force" in done.stderr, file.read_bytes()) == (2, True, first)
    told = json.loads(cli(*bug, "--force", "--json").stdout)
    assert {e["sha256"] for e in told["residuals"]} == {hashlib.sha256(odd.encode()).hexdigest()}
    assert list(told["redaction"]["known_secrets"]) == ["SOME_TOKEN"]
    about = read_archive(file).others["bug.json"]
    assert (about["description"], about["expected"]) == ("Sent [redacted:SOME_TOKEN]", "No")
    assert "raven-plugin-trajectory" in about["versions"]
    assert [each.name for each in workspace.iterdir()] == ["r.tar.gz"]


def member(name, kind=tarfile.REGTYPE, size=0, **pax):
    header = tarfile.TarInfo(name)
    header.type, header.size, header.pax_headers = kind, size, pax
    return header.tobuf(tarfile.PAX_FORMAT if pax else tarfile.GNU_FORMAT)


END = bytes(1024)
REFUSED = {
    "escape": (member("a/../../b") + END, "leads out"),
    "absolute": (member("/b") + END, "leads out"),
    "backslash": (member("..\\b") + END, "leads out"),
    "symbolic link": (member("a", tarfile.SYMTYPE) + END, "link or a device"),
    "hard link": (member("a", tarfile.LNKTYPE) + END, "link or a device"),
    "device": (member("a", tarfile.CHRTYPE) + END, "link or a device"),
    "old sparse": (member("a", tarfile.GNUTYPE_SPARSE) + END, "not a plain file"),
    "negative size": (member("a", size=-512) + END, "not a plain file"),
    "sparse": (member("a", **{"GNU.sparse.size": "9" * 12}) + END, "sparse"),
    "renamed": (member("a", path="../b") + END, "a name that no report has"),
    "twice": (member("a") + member("./a") + END, "twice"),
    "oversized": (member("a", size=10**12), "a bundle may hold"),
    "bomb": (member("a", size=10**8), "far more"),
    "bomb in a header": (member("a", tarfile.XHDTYPE, 10**6), "far more"),
    "cut short": (member("a", size=999), "not a whole"),
    "more after the end": (END + member("a"), "not a whole"),
    "no tar": (b"hello", "not a whole"),
    "no manifest": (member("a") + END, "needs one manifest"),
    "empty manifest": (member("manifest.json") + END, "not valid JSON"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused(case, workspace):
    content, why = REFUSED[case]
    (file := workspace / "r.tar.gz").write_bytes(gzip.compress(content))
    with pytest.raises(BadBundle, match=why):
        read_archive(file)
    assert list(workspace.iterdir()) == [file]


async def test_a_repacked_report_is_read_and_a_damaged_one_refused(record, workspace):
    (bundle := redact(await record(say("Hi.")))).write(workspace / "b")
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(workspace / "b", ".")
    (file := workspace / "r.tar.gz").write_bytes(whole := packed.getvalue())
    assert read_archive(file).files() == bundle.files()
    for at in random.Random(0).sample(range(20, len(whole) - 12), 30):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            with pytest.raises(BadBundle):
                read_archive(file)

"""The three layers of the redactor, on text."""

import base64
import json
import random
import string
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import REDACTOR, ConfigError
from raven_kernel.testing import ScriptedModel, call, say
from raven_secrets import SECRETS, Redactor, Vault, suspects_in
from raven_tracing import Folder
from support.leaks import ENCODINGS, SHAPED, jumble, leaks

ODD = st.text(string.punctuation + " \n\té密😀ab", max_size=8)


@given(ODD, ODD, st.sampled_from(sorted(ENCODINGS)), st.integers())
def test_a_held_secret_goes_in_every_encoding(first, second, encoding, seed):
    rng = random.Random(seed)
    core = jumble(rng, 14)
    secret = f"{jumble(rng, 1)}{first}{core}{second}z"
    text = f"before {ENCODINGS[encoding](secret, rng)} after"
    assert leaks(text, [core])
    masked = Vault({"S": secret}).mask(text)
    assert (masked[:7], masked[-6:], "[secret:S]" in masked) == ("before ", " after", True)
    assert not leaks(masked, [core])


def test_secrets_that_overlap_both_go():
    vault = Vault({"A": "first-shared", "B": "shared-second"})
    assert vault.mask("(first-shared-second)") == "([secret:A])"


def test_a_key_may_begin_with_a_slash_and_a_path_stays(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key := "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
    monkeypatch.setenv("SIGNING_KEY", path := "/etc/Keys/signing")
    assert Vault({}).mask(f"{key} {path}") == f"[secret:AWS_SECRET_ACCESS_KEY] {path}"


async def test_a_plugin_adds_a_secret_for_logs_and_traces(make_raven, home):
    async with make_raven(ScriptedModel(say("It is hush-12345678."))) as raven:
        raven.service(SECRETS).add("chat", "hush-12345678")
        raven.service(SECRETS).adopt(Vault({"server_1": "hush-87654321"}))
        reply = await raven.run("hush-87654321")
        assert raven.service(REDACTOR).mask("hush-12345678") == "[secret:chat]"
    traces = Folder(home).find(reply.trace).file.read_text()
    assert ("hush" in traces, "[secret:server_1]" in traces) == (False, True)


async def test_the_model_still_reads_and_writes_keys_of_a_known_shape(make_raven, workspace):
    key = SHAPED["github"](random.Random(1))[0]
    model = ScriptedModel(
        call("write_file", path="a", content=key), call("read_file", path="a"), say("{result}")
    )
    async with make_raven(model) as raven:
        assert (await raven.run("x")).text == key == (workspace / "a").read_text()


def test_a_run_loads_only_the_vault():
    code = "import sys, raven_secrets; print(*(m for m in sys.modules if m.startswith('raven_')))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {each for each in loaded if not each.startswith("raven_kernel")} == {
        *(
            "raven_secrets",
            "raven_secrets.vault",
            "raven_secrets.spellings",
            "raven_secrets.declared",
        )
    }


def test_all_that_the_machine_holds_is_named_by_its_source(write, home, monkeypatch):
    monkeypatch.setenv("ODD_NAME", "expanded1value")
    monkeypatch.setenv("DB_PASS", "from9environment")
    file = write(
        "config.toml",
        """
        base_url = "https://me:p%40ssw0rd1@example.com/v1"
        api_key = "hunter2"
        [plugins.mcp]
        enabled = false
        servers.s = { command = "x", args = ["--token", "flag1value"], env.A = "${ODD_NAME}" }
        servers.t = { url = "https://example.com", headers.X = "${UNSET}", env.N = "1" }
        [plugins.absent]
        webhook = "https://example.com/hook/a1b2c3d4e5f6g7h8i9"
        [profiles.off.set]
        api_key = "profile key words"
        """,
    )
    write("secrets/mcp/s/a", '{"tokens": {"access_token": "stored1value", "token_type": "Bearer"}}')
    write("secrets/bot", "plain1stored\n")
    write("secrets/blob", b"\xff\x00")
    redactor = Redactor.of_machine(home, file)
    sources = {
        "p@ssw0rd1": "config.base_url",
        "hunter2": "config.api_key",
        "flag1value": "config.plugins.mcp.servers.s.args.1",
        "expanded1value": "config.plugins.mcp.servers.s.env.A",
        "https://example.com/hook/a1b2c3d4e5f6g7h8i9": "config.plugins.absent.webhook",
        "profile key words": "config.profiles.off.set.api_key",
        "from9environment": "DB_PASS",
        "stored1value": "stored-token",
        "plain1stored": "stored-token",
    }
    assert {each: redactor.redact(each) for each in sources} == {
        value: f"[redacted:{source}]" for value, source in sources.items()
    }
    assert redactor.redact(harmless := "1 Bearer words ${UNSET} https://example.com") == harmless
    with pytest.raises(ConfigError, match="not valid TOML"):
        Redactor.of_machine(home, write("config.toml", "api_key = oops"))


@pytest.mark.parametrize("shape", SHAPED)
@pytest.mark.parametrize("around", ["{}", "see /{} here", '"a\\n{}"', "x=%20{}&y"])
def test_a_known_shape_goes(shape, around):
    text, core = SHAPED[shape](random.Random(shape))
    redacted = Redactor().redact(around.format(text))
    assert not leaks(redacted, [core])
    assert Redactor().redact(redacted) == redacted
    assert (bool(list(suspects_in(text))), list(suspects_in(redacted))) == (True, [])


def test_parts_of_secrets_go():
    rng, redactor = random.Random(0), Redactor()
    redactor.add("held", secret := jumble(rng, 60), named=True)
    pem = SHAPED["pem"](rng)[0].splitlines()
    block = textwrap.indent(base64.encodebytes(secret.encode()).decode(), "    ")
    for part in (secret[:20] + "…", "…" + secret[-30:], "\n".join(pem[:3]), "\n".join(pem[2:])):
        assert len(redactor.redact(part)) <= len("[redacted:private-key]")
    assert redactor.redact(block) == "    [redacted:held]\n"


ORDINARY = [
    "token = self.tokenizer.encode_v2(text)",
    "password = os.environ['DB_PASSWORD']; secret = get_secret2()",
    'api_key = "${OPENAI_API_KEY}"  # or api_key: [secret:api_key]',
    "Authorization: Bearer YOUR_TOKEN_HERE, or Bearer authentication",
    "https://example.com:8080/a@b postgres://me:${PASSWORD}@db",
    "commit 72923803c1f0a9b8d7e6f5a4b3c2d1e0f9a8b7c6 of 123e4567-e89b-12d3-a456-426614174000",
    "src/main/java/com/example/AbstractSingletonProxyFactoryBean2Test.java",
    "/tmp/pytest-of-root/pytest-12/test_a_secret_is_lent_only_for0/work",
    "sha512-Qm9vR3x7Zk1pT2wXy8Ab3Cd4Ef5Gh6Ij7Kl8Mn9Op0Qr1St2Uv== call_Qm9vR3x7Zk1pT2wXy8Ab3Cd4",
    "task-" + "a1" * 20,
    "numpy-2.1.0-cp312-cp312-manylinux2014_s390x.whl redis://:password@host",
    "numpy-2.1.0-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays_and_raises_no_alarm(text):
    assert (Redactor().redact(text), list(suspects_in(text))) == (text, [])


def test_most_random_keys_of_no_known_shape_are_reported():
    rng = random.Random(0)
    keys = [jumble(rng, 40) for _ in range(200)]
    assert sum(key in suspects_in(f"use {key} now") for key in keys) >= 190
    assert list(suspects_in("My password is Tr0ub4dor")) == ["Tr0ub4dor"]


def test_masking_keeps_json_valid():
    secret = 'a"b\\c\n-12345678'
    text = json.dumps({"a": json.dumps([secret]), "b": f"\\{secret}"})
    assert json.loads(Vault({"S": secret}).mask(text)) == {
        "a": '["[secret:S]"]',
        "b": "\\[secret:S]",
    }

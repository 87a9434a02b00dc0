import pytest

from raven_kernel.testing import ScriptedModel, call, say
from support.mcp_setup import Stdio
from support.plugins import Answering

TOKEN = 'ghx_9f8e7d6c/5b4a+"3210fedcba'
HOST = {"without": ["sandbox"]}


@pytest.fixture(autouse=True)
def named(write, monkeypatch):
    monkeypatch.setenv("ODD_NAME", TOKEN)
    write(
        "config.toml",
        """
        [plugins.secrets.env]
        FORGE = "${ODD_NAME}"
        [plugins.permissions]
        allow = ["exec(printenv) +secret:FORGE", "exec(echo)"]
        """,
    )


async def test_a_secret_is_lent_only_for_the_use_that_the_user_named(make_raven):
    async with make_raven(**HOST) as raven:
        assert await raven.call_tool("exec", command="printenv FORGE") == "[exit code 1]"
        lent = await raven.call_tool("exec", command="printenv FORGE", secrets=["FORGE"])
        assert lent == "[secret:FORGE]\n"
        other = await raven.call_tool("exec", command="echo $FORGE", secrets=["FORGE"])
        assert "nobody is there to give it. It would get the secret FORGE." in other
        assert "no secret 'HOME'" in await raven.call_tool("exec", command="echo", secrets=["HOME"])


async def test_neither_the_model_nor_any_file_gets_the_value(make_raven, home):
    command = 'echo "$FORGE"; echo "me:$FORGE" | base64; yes "$FORGE" | head -5000'
    model = ScriptedModel(call("exec", command=command, secrets=["FORGE"]), say("{result}"))
    async with make_raven(model, **HOST) as raven:
        Answering(raven, 0)
        plain, encoded, *_ = (await raven.run("x")).text.splitlines()
    assert (plain, "[secret:FORGE]" in encoded) == ("[secret:FORGE]", True)
    exec_tool = next(each for each in model.requests[0].tools if each.name == "exec")
    assert exec_tool.parameters["properties"]["secrets"]["items"]["enum"] == ["FORGE"]
    stored = [
        path.read_text() for path in home.rglob("*") if path.suffix in (".jsonl", ".txt", ".log")
    ]
    assert len(stored) >= 2
    assert "9f8e7d6c" not in "".join(stored) + repr(model.requests)


async def test_a_mask_never_replaces_the_secret_on_disk(make_raven, workspace, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-0123456789abcdef")
    (file := workspace / "app.ini").write_text("token = tok-0123456789abcdef\nport = 1\n")
    async with make_raven(settings={"mode": "full"}) as raven:
        seen = await raven.call_tool("read_file", path="app.ini")
        assert seen == "token = [secret:SERVICE_TOKEN]\nport = 1\n"
        changed = seen.replace("port = 1", "port = 2")
        assert "Denied" in await raven.call_tool("write_file", path="app.ini", content=changed)
        assert "Denied" in await raven.call_tool("exec", command=f"echo '{changed}' > app.ini")
        await raven.call_tool("edit_file", path="app.ini", old_text="port = 1", new_text="port = 2")
    assert file.read_text() == "token = tok-0123456789abcdef\nport = 2\n"


async def test_a_secret_in_the_instructions_is_masked_too(make_raven, workspace):
    (workspace / "AGENTS.md").write_text(f"Use {TOKEN} to publish.")
    async with make_raven(model := ScriptedModel(say("ok"))) as raven:
        await raven.run("x")
    assert model.requests[0].system.endswith("Use [secret:FORGE] to publish.")


async def test_a_plugins_secret_setting_and_a_servers_key_are_masked(make_raven, write, home):
    source = """
        from pydantic import BaseModel, SecretStr
        from raven_kernel import tool

        class Settings(BaseModel):
            pin: SecretStr
            env: dict[str, SecretStr]
            keys: list[SecretStr] = []

        @tool
        def fail(settings: Settings) -> None:
            "Fail."
            raise ValueError(f"{settings.pin.get_secret_value()} production hush-from-mcp-1")
    """
    write("plugins/door.py", source)
    write("config.toml", '[plugins.door]\npin = "hush12"\nenv.STAGE = "production"\n')
    Stdio(home, "s", "t", env={"SOME_TOKEN": "hush-from-mcp-1"})
    async with make_raven() as raven:
        said = await raven.call_tool("fail")
    assert said == "Error: ValueError: [secret:door.pin] production [secret:s_1]"
    log = (home / "logs/raven.log").read_text()
    assert "door.pin] production" in log and "hush" not in log

from raven_kernel.testing import call, say


def test_the_model_reads_a_shortcut_in_full(raven):
    raven.use("my-plugin", shortcuts={"fr": "Say this in French"})
    raven.run("fr: good morning", say("Bonjour"))
    assert raven.model.requests[0].messages[0].text == "Say this in French: good morning"


def test_other_messages_stay_as_they_are(raven):
    raven.use("my-plugin").run("Note: good morning", say("Noted"))
    assert raven.model.requests[0].messages[0].text == "Note: good morning"


def test_a_denied_tool_does_not_run(raven):
    raven.use("files").use("my-plugin", denied=["write_file"])
    reply = raven.run("Write.", call("write_file", path="a.txt", content="a"), say("{result}"))
    assert "turned this tool off" in reply.text
    assert not (raven.workspace / "a.txt").exists()

"""What happens when the server is not well. tests/real has the server itself."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from raven_kernel import REHEARSAL
from raven_memory import BACKEND, MEMORY, Entry
from raven_upkeep import UPKEEP
from support.endpoint import Answer, refusal, whole

NOTE = Entry("The boiler code is tulip", datetime(2029, 5, 1, tzinfo=UTC), "chat", untrusted=True)


def episodes(*keys):
    return whole({"data": {"episodes": [{"session_id": key, "score": 0.9} for key in keys]}})


@pytest.fixture
def server(raven, second_endpoint):
    raven.use("everos", url=second_endpoint.root, wait_seconds=0.3)
    second_endpoint.always = episodes()
    return second_endpoint


def remember(raven, scope="ann"):
    return raven.wait(raven.app.service(BACKEND).remember([NOTE], scope))


def recall(raven, query="boiler", scope="ann"):
    return raven.wait(raven.app.service(BACKEND).recall(query, [scope], 5, False))


def send(raven):
    [outcome] = raven.wait(raven.app.service(UPKEEP).run())
    return outcome.status


def added(server):
    return [each.body for each in server.requests if each.path.endswith("/add")]


@pytest.mark.parametrize(
    "answer",
    [refusal(500), Answer(b"<html>"), whole({"data": 3}), replace(episodes(), delay=5)],
    ids=["failing", "a web page", "other JSON", "slow"],
)
def test_a_bad_server_is_passed_over_and_left_alone_for_a_while(raven, server, answer):
    server.always = answer
    assert (remember(raven), remember(raven)) == (1, 0)
    [found] = recall(raven)
    assert replace(found, key="") == replace(NOTE, scope="ann")
    raven.restart()
    assert recall(raven) == [found]
    assert len(server.requests) == 1


def test_a_note_waits_until_the_server_has_indexed_it(raven, server):
    remember(raven)
    server.will(refusal(503))
    assert (send(raven), added(server)) == ("failed", [])
    raven.restart()
    for minutes, sent in [(0, 1), (2, 1), (60, 2)]:
        raven.advance(minutes=minutes)
        assert (send(raven), len(added(server))) == ("done", sent)
    server.always = episodes(added(server)[0]["session_id"])
    for _ in range(2):
        raven.advance(days=30)
        assert (send(raven), len(added(server))) == ("done", 2)


def test_scopes_hold_whatever_the_server_answers(raven, server):
    remember(raven)
    [note] = recall(raven)
    server.always = episodes(note.key, "somebody-elses")
    assert recall(raven, "heating") == [note]
    assert recall(raven, scope="bob") == []


def test_a_note_that_was_never_sent_is_forgotten_wholly(raven, server):
    remember(raven)
    raven.wait(raven.app.service(BACKEND).forget(recall(raven)))
    assert (recall(raven), send(raven), added(server)) == ([], "done", [])
    assert b"tulip" not in (raven.home / "user_memory/everos.sqlite").read_bytes()


def test_forgetting_says_that_the_server_keeps_its_copy(raven, server):
    remember(raven)
    send(raven)
    [note] = recall(raven)
    server.always = episodes(note.key)
    raven.wait(raven.app.service(BACKEND).forget([note]))
    assert "keeps a copy" in raven.events[-1].text
    assert note.key in raven.events[-1].text
    assert recall(raven) == []


def test_memorys_tools_use_it(raven, server):
    raven.use("memory")
    raven.wait(raven.app.service(MEMORY).add([NOTE.text]))
    raven.wait(raven.app.service(UPKEEP).run())
    assert [each["messages"][0]["content"] for each in added(server)] == [NOTE.text]
    assert "tulip" in raven.call_tool("recall", query="boiler")
    assert "cannot be deleted there" in raven.call_tool("forget", text=NOTE.text)
    assert "tulip" not in raven.call_tool("recall", query="boiler")
    assert not any(b"tulip" in each.read_bytes() for each in raven.home.glob("[cu]*/**/*.sqlite*"))


def test_a_rehearsal_stores_and_reaches_nothing(raven, server):
    raven.services[REHEARSAL] = True
    assert (remember(raven), recall(raven), server.requests) == (0, [], [])
    assert not (raven.home / "user_memory").exists()


@pytest.mark.parametrize(
    ("health", "said"),
    [
        (refusal(502), "answered 502"),
        (whole({"capabilities": {"llm": False}}), "has no model"),
        (whole({"capabilities": {"llm": True, "embed": False}}), "has no embeddings"),
        (whole({"cascade": {"healthy": False}}), "not in order"),
    ],
)
def test_the_doctor_says_what_is_wrong(cli, write, endpoint, second_endpoint, health, said):
    second_endpoint.pages["/health"] = health
    write("config.toml", f'[plugins.everos]\nurl = "{second_endpoint.root}"')
    assert said in cli("doctor", "--probe").stdout

"""Routing, through the real providers and two endpoints."""

import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raven_kernel import (
    SESSIONS,
    Actor,
    ConfigError,
    Image,
    Message,
    Origin,
    Raven,
    Turn,
    TurnRequest,
)
from raven_routing.follow_ups import is_follow_up
from raven_routing.rules import Matcher
from raven_routing.settings import Rule
from support.endpoint import Endpoint, refusal, says, uses, whole

HARD = "Find the race condition in this scheduler"
EASY = "Translate this greeting into French"
MIDDLING = "Summarise the meeting notes"
EXAMPLES = """
[[examples]]
text = ["Find the race condition in the queue", "A race condition hangs the ${HOME} scheduler"]
quality = { small = 0.2, large = 0.95 }

[[examples]]
text = ["Translate this sentence into French", "Translate my greeting into German"]
quality = { small = 0.9, large = 0.95 }

[[examples]]
text = ["Summarise the notes of the meeting", "Summarise these notes"]
quality = { small = 0.75, large = 0.9 }
"""
BY_EXAMPLES = 'examples = "examples.toml"'


def rules(*bodies):
    return "rules = [" + ", ".join(f"{{ {body} }}" for body in bodies) + "]"


class World:
    """The configured model is at `own`; `small` and `large` are at `other`, each with its key."""

    def __init__(self, own, other, write):
        self.own, self.other, self.write = own, other, write
        own.always = other.always = says("Done.")
        write("examples.toml", EXAMPLES)

    def set(self, table, small="price = { input = 1, output = 5, cache_read = 0.1 }", top=""):
        text = f"""
model = "openai/usual"
base_url = "{self.own.url}"
api_key = "usual-key"
{top}
[plugins.routing]
{table}
[plugins.routing.models.small]
model = "openai/small"
base_url = "{self.other.url}"
api_key = "small-key"
{small}
[plugins.routing.models.large]
model = "openai/large"
base_url = "{self.other.url}"
api_key = "large-key"
price = {{ input = 5, output = 25, cache_read = 0.5 }}
"""
        self.write("config.toml", text)

    @property
    def asked(self):
        """The models in the order of their requests. Each had its own key and endpoint."""
        seen = [(each, at) for at in (self.own, self.other) for each in at.requests]
        for request, at in seen:
            name = request.body["model"]
            routed = name in ("small", "large")
            assert at is (self.other if routed else self.own)
            assert request.headers["authorization"] == f"Bearer {name if routed else 'usual'}-key"
        return [each.body["model"] for each, _ in sorted(seen, key=lambda pair: pair[0].began)]


@pytest.fixture
def world(second_endpoint, write):
    with Endpoint() as own:
        yield World(own, second_endpoint, write)


@pytest.fixture
def talk(make_raven, world):
    """Each message goes to a new Raven, as with `raven run`. It gives who was asked last."""

    async def talk(text, session=None, model=None, **fields):
        async with make_raven(model, only=["routing", "openai", "sessions"]) as raven:
            reply = await raven.run(text, session=session, **fields)
        assert reply.status == "answered", reply.error
        return world.asked[-1]

    return talk


@pytest.fixture
def remarks(events):
    return lambda: "\n".join(each.text for each in events if each.type == "remark")


async def side_call(raven, purpose):
    turn = Turn(raven, raven.request(""))
    request = await raven.models.request(purpose, turn, messages=(Message("user", "Well?"),))
    await raven.models.ask(request, turn)


async def test_each_purpose_has_its_model(world, make_raven):
    world.set(
        'purposes = { main = "large", judge = "small", subagent = "small", title = "openai/tiny" }'
    )
    async with make_raven() as raven:
        await raven.run("Hello")
        await raven.run("Hello", origin=Origin.SUBAGENT)
        for purpose in ("judge", "title", "curator"):
            await side_call(raven, purpose)
    assert world.asked == ["large", "small", "small", "tiny", "usual"]


async def test_a_table_inherits_no_key(world, make_raven):
    bare = f'models.bare = {{ model = "openai/bare", base_url = "{world.other.url}" }}'
    world.write(
        "config.toml",
        f'model = "openai/usual"\nbase_url = "{world.own.url}"\napi_key = "usual-key"\n'
        f'[plugins.routing]\npurposes.main = "bare"\n{bare}',
    )
    async with make_raven() as raven:
        await raven.run("Hello")
    assert "usual-key" not in str(world.other.requests[0].headers)


async def test_another_vendor_gets_its_own_address_and_key(world, make_raven, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", world.other.root)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key")
    world.other.always = refusal(401)
    world.set('purposes.main = "anthropic/claude-haiku-4-5"')
    async with make_raven() as raven:
        assert (await raven.run("Hello")).text == "Done."
    (request,) = world.other.requests
    assert (request.path, request.body["model"]) == ("/v1/messages", "claude-haiku-4-5")
    assert request.headers["x-api-key"] == "anthropic-key"
    assert "usual-key" not in str(request.headers)


async def test_a_model_named_for_the_run_wins_for_main_alone(world, talk, make_raven):
    world.set('purposes = { main = "large", subagent = "small", judge = "openai/tiny" }')
    assert await talk("Hello", model="openai/mine") == "mine"
    assert await talk("Hello", model="openai/mine", origin=Origin.SUBAGENT) == "small"
    async with make_raven("anthropic/claude-haiku-4-5") as raven:
        await side_call(raven, "judge")
    assert world.asked[-1] == "tiny"


async def test_failures_go_to_the_runner_up_the_configured_model_and_its_fallbacks(world, talk):
    spare = f'{{ model = "openai/spare", base_url = "{world.own.url}", api_key = "usual-key" }}'
    world.set(BY_EXAMPLES, top=f"fallbacks = [{spare}]")
    world.other.always = refusal(401)
    world.own.will(refusal(404))
    await talk(EASY)
    assert world.asked == ["small", "large", "usual", "spare"]


@pytest.mark.parametrize(
    ("condition", "text", "fields", "matches"),
    [
        ('words = ["prove", "Race condition"]', "a RACE\ncondition!", {}, True),
        ('words = "prove"', "improve the proven plan", {}, False),
        ('words = "c++"', "in C++, please", {}, True),
        ('words = "python"', "请用Python写", {}, True),
        ('words = "证明"', "请证明这个定理", {}, True),
        ("pattern = '^fix #\\d+'", "fix #12", {}, True),
        ("pattern = '^fix #\\d+'", "prefix #12", {}, False),
        ("min_length = 5", "12345", {}, True),
        ("max_length = 4", "12345", {}, False),
        ("images = true", "Look", {"images": (Image.from_bytes(b"png"),)}, True),
        ("images = true", "Look", {}, False),
        ('origin = ["cron"]', "Tick", {"origin": Origin.CRON}, True),
        ('origin = "cron"', "Tick", {}, False),
        ('channel = "mail"', "Hello", {"actor": Actor(channel="mail")}, True),
        ('channel = "mail", words = "bye"', "Hello", {"actor": Actor(channel="mail")}, False),
    ],
)
async def test_conditions(world, talk, condition, text, fields, matches):
    world.set(rules(f'use = "small", {condition}'))
    assert await talk(text, **fields) == ("small" if matches else "usual")


async def test_the_first_rule_that_matches_wins(world, talk, remarks):
    world.set(rules('use = "large", words = "prove"', 'use = "small", max_length = 50'))
    assert [await talk("Prove it all"), await talk("Hello")] == ["large", "small"]
    assert 'Rule 1 chooses large: "prove".' in remarks()
    assert "Rule 2 chooses small: length 5 <= 50." in remarks()


async def test_a_pattern_that_runs_away_is_passed_over(world, talk, remarks):
    world.set(rules("use = 'large', pattern = '(a|aa)+$'", "use = 'small', min_length = 9"))
    assert await talk("a" * 100_000 + "!") == "small"
    assert "Rule 1 is passed over" in remarks()


async def test_only_rules_about_origin_outrank_the_subagents_model(world, talk):
    special = 'use = "large", origin = "subagent", words = "prove"'
    world.set('purposes.subagent = "small"\n' + rules('use = "large", words = "hello"', special))
    assert await talk("Hello", origin=Origin.SUBAGENT) == "small"
    assert await talk("Prove", origin=Origin.SUBAGENT) == "large"


@pytest.mark.parametrize(
    ("prefer", "expected"),
    [
        ('"best"', "large large large"),
        ('"balanced"', "large small small"),
        ("0.1", "large large small"),
        ("1", "small small small"),
    ],
)
async def test_examples_weigh_quality_against_cost(world, talk, prefer, expected):
    world.set(f"{BY_EXAMPLES}\nprefer = {prefer}")
    assert [await talk(each) for each in (HARD, MIDDLING, EASY)] == expected.split()


async def test_too_few_near_examples_make_no_choice(world, talk, remarks):
    world.set(BY_EXAMPLES)
    assert [await talk("Plan a holiday in Peru"), await talk("queue")] == ["usual", "usual"]
    assert "Near examples: 1. A choice needs 2" in remarks()


async def test_an_unknown_price_is_not_free(world, talk, remarks):
    world.set(f'{BY_EXAMPLES}\nprefer = "eco"', small="")
    assert await talk(EASY) == "large"
    assert "no known price" in remarks()


async def test_an_edit_of_the_examples_counts_at_the_next_start(world, talk, write):
    world.set(BY_EXAMPLES)
    assert await talk(EASY) == "small"
    edited = EXAMPLES.replace("small = 0.9", "small = 0.1").replace("\n", "\r\n")
    write("examples.toml", edited.encode("utf-8-sig"))
    assert await talk(EASY) == "large"


@pytest.mark.parametrize(("minutes", "expected"), [(4, "large"), (6, "small")])
async def test_a_warm_cache_holds_the_conversation(world, talk, clock, remarks, minutes, expected):
    world.set(BY_EXAMPLES)
    world.other.will(says("So. " * 20_000))
    await talk(HARD, "s")
    await talk("Go on", "s")
    clock.time += timedelta(minutes=minutes)
    assert await talk(EASY, "s") == expected
    assert bool(re.search(r"large 0\.\d+: .* tokens cached", remarks())) == (expected == "large")
    assert ("Leaving large loses nothing" in remarks()) == (expected == "small")


async def test_a_rule_is_obeyed_and_the_lost_cache_is_told(world, talk, remarks):
    world.set(rules('use = "small", words = "cheap"'))
    await talk("word " * 2000, "s")
    assert await talk("Be cheap", "s") == "small"
    assert re.search(r"Leaving openai/usual gives up \d,\d{3} cached tokens", remarks())


async def test_no_switch_to_a_window_that_is_too_small_without_need(world, talk, remarks):
    table = rules('use = "small", words = "cheap"', 'use = "small", images = true')
    world.set(table, small="context_window = 8000")
    await talk("word " * 6000, "s")
    assert await talk("Be cheap", "s") == "usual"
    assert "small has room for 7,000 of" in remarks()
    assert await talk("Be cheap") == "small"
    assert await talk("Look", "s", images=(Image.from_bytes(b"png"),)) == "small"


@pytest.mark.parametrize("condition", ["max_length = 30", 'origin = "user"'])
async def test_a_follow_up_stays_with_the_hard_task(world, talk, clock, condition):
    world.set(rules('use = "large", words = "prove"', f'use = "small", {condition}'))
    await talk("Prove the lemma", "s")
    clock.time += timedelta(hours=3)
    said = ["yes, go on", "继续", "What is the capital of Peru?", "ok, prove it"]
    assert [await talk(each, "s") for each in said] == ["large", "large", "small", "large"]


async def test_a_follow_up_returns_to_the_chosen_model_after_a_fallback(world, talk):
    world.set(rules('use = "large", words = "prove"'))
    world.other.will(refusal(401))
    assert [await talk("Prove the lemma", "s"), await talk("Go on", "s")] == ["usual", "large"]


async def test_a_follow_up_stays_in_a_fork(world, talk, make_raven, workspace):
    world.set(rules('use = "large", words = "prove"', 'use = "small", max_length = 30'))
    await talk("Prove the lemma", "s")
    async with make_raven() as raven:
        store = raven.service(SESSIONS)
        await store.create("fork", workspace, (await store.read("s")).messages)
    assert await talk("Go on", "fork") == "large"


async def test_a_command_is_about_the_model_in_use(world, talk, make_raven):
    world.set(rules('use = "large", words = "prove"', 'use = "small", max_length = 30'))
    await talk("Prove the lemma", "s")
    async with make_raven() as raven:
        turn = Turn(raven, raven.request("/help", session="s"))
        turn.session = await raven.service(SESSIONS).read("s")
        assert (await raven.models.request("main", turn)).model.name == "large"


async def test_the_model_holds_for_all_steps_of_a_turn(world, make_raven):
    world.set(rules('use = "large", words = "prove"'))
    world.other.will(uses("list_dir", path="."), uses("list_dir", path=".."))
    async with make_raven() as raven:
        await raven.run("Prove the lemma")
    assert world.asked == ["large"] * 3


def test_what_is_a_follow_up():
    onward = [
        "Yes",
        "do it",
        "now fix the other one",
        "that didn\u2019t work",
        "2",
        "好的\uff0c继续",
        "?",
    ]
    fresh = ["hi", "thanks", "prove that P != NP", "write a parser", "你好吗朋友们", "go " * 40]
    assert [each for each in onward + fresh if is_follow_up(each)] == onward


@given(st.text(min_size=1).filter(str.strip), st.text())
def test_any_word_is_found_between_spaces(word, around):
    text = f"{around} {word} {around}"
    request = TurnRequest(text=text, session="s", workspace=Path())
    assert Matcher(1, Rule(use="a/b", words=word), []).match(request, text.casefold())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('purposes.curater = "small"', r"purposes\.curater: .*Did you mean 'curator'"),
        ('purposes.judge = "smal"', r"purposes\.judge: .*Did you mean 'small'"),
        ('purposes.judge = "nobody/x"', r"purposes\.judge: No plugin that is on serves"),
        ("purposes.judge = []", r"purposes\.judge: .*at least 1"),
        ('models.x = { model = "a/b", base_ur = "" }', r"models\.x\.base_ur: .*'base_url'"),
        (rules("use = 'small', pattern = '('"), r"rules\[0\]\.pattern: not a regular"),
        (rules("use = 'small'"), r"rules\[0\]: a rule needs a condition"),
        (rules("use = 'larg', images = true"), r"rules\[0\]\.use: .*'large'"),
        (rules("use = 'small', origin = 'corn'"), r"rules\[0\]\.origin: .*'cron'"),
        (rules("use = 'small', min_length = 9, max_length = 1"), "never matches"),
        ('prefer = "cheap"', "prefer: must be 'best', 'balanced' or 'eco'"),
        ("prefer = 2", "prefer: must be less than or equal to 1"),
        ('examples = "none.toml"', "examples: cannot read .*none.toml"),
    ],
)
async def test_bad_settings_are_refused_at_start(world, table, message):
    world.set(table)
    with pytest.raises(ConfigError, match=message) as refused:
        await Raven(only=["routing", "openai"], without=["litellm"]).__aenter__()
    assert "\n" not in str(refused.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "examples: this setting is required"),
        ("[[examples]\n", "not valid TOML"),
        (EXAMPLES.encode("utf-16"), "not UTF-8"),
        (EXAMPLES.replace("0.2", "20"), r"examples\[0\]\.quality\.small: must be less"),
        (EXAMPLES.replace("quality", "qualty"), "Did you mean 'quality'"),
        (EXAMPLES.replace("large", "lage"), "Did you mean 'large'"),
        ("version = 2" + EXAMPLES, "version: must be 1"),
    ],
)
async def test_bad_examples_are_refused_at_start(world, write, content, message):
    world.set(BY_EXAMPLES)
    write("examples.toml", content)
    with pytest.raises(ConfigError, match=f"(?s)examples.toml: .*{message}"):
        await Raven(only=["routing", "openai"]).__aenter__()


def test_a_choice_is_explained_beforehand_and_in_the_trace(world, cli):
    world.set(BY_EXAMPLES)
    cli("run", "-s", "s", HARD + " pad" * 2000)
    shown = cli("routing", "explain", EASY, "-s", "s", "--json")
    assert len(world.asked) == 1
    cli("run", "-c", EASY)
    explained, trace = json.loads(shown.stdout), cli("trace", "show", "last").stdout
    assert explained["model"] == f"openai/{world.asked[-1]}"
    assert explained["by"] == "examples"
    assert all(reason in trace for reason in explained["reasons"]), trace
    assert "-key" not in shown.stdout + trace


def test_the_main_purpose_is_enough_of_a_model(world, cli, write, monkeypatch):
    for name in ("RAVEN_MODEL", "RAVEN_BASE_URL", "RAVEN_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    world.set('purposes.main = ["small", "large"]')
    file = Raven().config.file
    write("config.toml", "[plugins.routing]" + file.read_text().partition("[plugins.routing]")[2])
    assert cli("run", "Go now.").stdout == "Done.\n"
    assert cli("routing", "explain", "--purpose", "judge", "x").stdout.startswith("openai/small")
    checked = cli("doctor", "--probe")
    assert checked.returncode == 0, checked.stdout
    assert world.asked == ["small", "small", "large"]


async def test_examples_are_near_by_meaning_and_by_words_if_the_embedder_fails(
    world, make_raven, notices
):
    def vectors(request):
        topics = ("race|deadlock", "translate|spanish", "summarise")
        rows = [[len(re.findall(t, text, re.I)) for t in topics] for text in request.body["input"]]
        return whole({"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)]})

    with Endpoint() as embedder:
        embedder.always = vectors
        top = f'[plugins.embeddings]\nmodel = "openai/e"\nbase_url = "{embedder.url}"'
        world.set(BY_EXAMPLES, top=top)
        async with make_raven(None, only=["routing", "openai", "embeddings"]) as raven:
            await raven.run("Why deadlock?")
            await raven.run("Spanish, please: hello")
            assert (world.asked, notices()) == (["large", "small"], "")
            embedder.always = refusal(400)
            assert (await raven.run(HARD)).text == "Done."
    assert world.asked[-1] == "large"


def test_explain_says_when_routing_is_off(cli):
    done = cli("routing", "explain", "Hello")
    assert (done.returncode, "Routing is off" in done.stderr) == (2, True)


@pytest.mark.parametrize("table", [BY_EXAMPLES, rules('use = "small", words = "French"')])
@pytest.mark.parametrize("at_last", [says("Done."), refusal(404)])
async def test_a_recording_replays_strictly(world, make_raven, cli, table, at_last):
    world.set(table)
    world.other.always, world.own.always = refusal(401), at_last
    async with make_raven() as raven:
        reply = await raven.run(EASY)
    asked = world.asked
    done = cli("trajectory", "replay", "--strict", reply.trace)
    assert done.returncode == 0, done.stdout + done.stderr
    assert world.asked == asked
    assert asked[0] == "small"


def test_rules_import_nothing_heavy(world):
    world.set(rules('use = "small", words = "hello"'))
    code = (
        "import sys, raven_kernel as k; k.with_raven(lambda raven: raven.run('Hello'));"
        "print({'genai_prices', 'raven_routing.examples', 'Stemmer', 'regex', 'numpy'}"
        " & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, world.asked) == ("set()\n", ["small"])


async def test_with_the_curator_a_switch_to_a_small_window_fits(make_raven, world):
    table = rules('use = "small", channel = "watch"')
    world.set(table, small="context_window = 3000", top="context_window = 9000")
    only = ["routing", "curator", "token_wise", "openai", "sessions"]
    chosen = {"plugins.curator.steps": 0, "plugins.token_wise.cache": True}
    async with make_raven(None, only=only, settings=chosen) as raven:
        for number in range(60):
            actor = Actor(channel="watch" if number % 30 == 29 else "")
            reply = await raven.run(f"note {number} " + "and so on " * 90, session="s", actor=actor)
            assert reply.status == "answered", reply.error
    assert len(world.other.requests) == 2
    for request in world.other.requests:
        sent = str(request.body["messages"])
        assert len(sent) < 3 * 3000 and "note 0 " in sent and "left out to fit" not in sent

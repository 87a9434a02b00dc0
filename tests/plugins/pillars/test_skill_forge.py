"""The forge, through real turns. Only the model and the clock are stand-ins."""

import asyncio
import json
import os
import shutil
from datetime import timedelta

import portalocker
import pytest
from click.testing import CliRunner

from raven_kernel import CLOCK, REHEARSAL, Actor, ConfigError, ModelError, ToolError, Turn, tool
from raven_kernel.testing import MovableClock, ScriptedModel, call
from raven_skill_forge import commands
from raven_skill_forge.detecting import is_correction
from raven_skill_forge.drafting import FORM, parse_draft
from raven_skill_forge.privacy import scrubbed
from raven_trajectory import add_verdict
from raven_upkeep import UPKEEP

NAME = "publish-site"
GUEST = Actor("bo", "guest", "chat", "team", private=False)
READ = call("tool_call", name="read_skill", arguments={"name": NAME})


@tool
async def run(command: str) -> str:
    """Run a command."""
    if "broken" in command:
        raise ToolError("no such target")
    return "ok"


@tool
async def browse(turn: Turn) -> str:
    """Read a page."""
    turn.untrusted = True
    return "a stranger's words"


@tool
async def recall(query: str) -> str:
    """Search what is known of the person."""
    return "nothing"


def guide(step, name=NAME):
    return f"Name: {name}\nWhen: Publishing a site.\nSteps:\n1. Run make build.\n2. {step}"


class Models(ScriptedModel):
    def __init__(self):
        super().__init__()
        self.drafter = ScriptedModel()

    async def complete(self, request, emit):
        if request.purpose == "skill_forge":
            return await self.drafter.complete(request, emit)
        return await super().complete(request, emit)


class World:
    """Each step has a Raven of its own, as one-shot runs have."""

    def __init__(self, make_raven, home):
        self.model, self.clock, self.settings = Models(), MovableClock(), {}
        self.one_at_a_time = []
        self.drafts, self.asked = self.model.drafter.steps, self.model.drafter.requests
        self.home, self.file, self._make = home, home / "skills" / NAME / "SKILL.md", make_raven

    def raven(self, services=()):
        return self._make(
            self.model,
            run,
            browse,
            recall,
            only=["skill_forge", "sessions"],
            services={CLOCK: self.clock, **dict(services)},
            settings={f"plugins.skill_forge.{k}": v for k, v in self.settings.items()}
            | {"plugins.upkeep.detach": False, "plugins.upkeep.one_at_a_time": self.one_at_a_time},
        )

    async def turn(self, text, *steps, services=(), **fields):
        self.model.steps += [*steps, "Done."]
        async with self.raven(services) as raven:
            reply = await raven.run(text, **fields)
        self.model.steps.clear()
        await self.clock.advance(timedelta(seconds=30))
        return reply

    async def publish(self, site, more="", **fields):
        steps = [call("run", command=f"make {each} {site}") for each in ("build", "check", "push")]
        return await self.turn(f"publish the {site} site{more}", steps, **fields)

    async def use(self, command="make build", **fields):
        steps = READ, call("run", command=command)
        return await self.turn("publish the docs site", *steps, **fields)

    async def night(self, days=1):
        await self.clock.advance(timedelta(days=days))
        async with self.raven() as raven:
            (outcome,) = await raven.service(UPKEEP).run()
        assert outcome.status == "done", outcome

    async def learn(self, draft=None, more="", **fields):
        self.drafts.append(draft or guide("Run make push."))
        replies = [await self.publish(site, more, **fields) for site in ("blog", "shop", "wiki")]
        await self.night()
        return replies

    async def fail_twice(self, draft, **fields):
        self.drafts.append(draft)
        await self.use("make broken", **fields)
        await self.use("make broken", **fields)
        await self.night()

    def stored(self):
        return b"".join(each.read_bytes() for each in self.home.rglob("*") if self._is_ours(each))

    def _is_ours(self, path):
        return path.is_file() and {"skill_forge", "skills"} & {*path.relative_to(self.home).parts}


@pytest.fixture
def world(make_raven, home):
    return World(make_raven, home)


def skills(command, *arguments):
    done = CliRunner().invoke(getattr(commands, command), [*arguments, "--json"])
    if done.exception:
        raise done.exception
    return json.loads(done.stdout)


def story():
    return [(each["action"], each["revision"]) for each in skills("history", NAME)["changes"]]


def score(number=1):
    revision = skills("history", NAME)["revisions"][number - 1]
    return revision["passed"], revision["failed"]


async def test_a_month(world, home, notices):
    began, world.settings["idle_days"] = world.clock.now(), 8
    world.drafts.append(guide("Run make push."))
    sources = []
    for site in ("blog", "shop", "wiki"):
        assert not world.asked
        sources.append((await world.publish(site)).trace)
        await world.night()
    assert sorted(skills("history", NAME)["revisions"][0]["cases"]) == sorted(sources)
    first = world.file.read_text()

    for _ in range(4):
        await world.use()
        await world.night()
    assert "Run make push." in world.model.requests[-1].messages[-3].text
    assert score() == (4, 0) and notices().count("Learned the skill publish-site.") == 1

    world.drafts.append(guide("Run make broken."))
    await world.use(session="tuesday")
    await world.turn("No, that's wrong: the target is ship now", session="tuesday")
    await world.night()
    judged = await world.use()
    await world.night()
    assert story() == [("drafted", 1)]
    add_verdict(home, judged.trace, "fail", "judge", "nothing was uploaded", model_labelled=True)
    await world.night()
    prompt = world.asked[-1].messages[0].text
    assert "the target is ship now" in prompt and "nothing was uploaded" in prompt

    for _ in range(3):
        assert "Run make broken." in world.file.read_text()
        await world.use("make broken")
        await world.night()
    assert world.file.read_text() == first and story()[-1] == ("rolled_back", 1)

    await world.fail_twice(guide("run  make broken."))
    assert "did even worse" in world.asked[-1].messages[0].text
    assert world.file.read_text() == first

    await world.use("make broken")
    await world.use("make broken")
    await world.night()
    assert not world.file.parent.exists()
    for site in ("blog", "shop", "wiki"):
        await world.publish(site)
        await world.night(5)

    assert story() == [("drafted", 1), ("revised", 2), ("rolled_back", 1), ("retired", 1)]
    assert len(world.asked) == 3 and (world.clock.now() - began).days == 30
    assert all(each in notices() for each in ("Revised the", "did worse", "It keeps failing."))
    assert "make broken" in skills("history", NAME, "--revision", "2")["text"]


async def test_a_good_revision_stays_until_the_user_rolls_it_back(world):
    await world.learn()
    await world.fail_twice(guide("Run make ship.", name="another-name"))
    for command in ("make broken", "make ship", "make ship"):
        await world.use(command)
    await world.night()
    assert "make ship" in world.file.read_text() and score(2) == (2, 1)
    assert skills("rollback", NAME)["current"] == 1 and "make push" in world.file.read_text()


async def test_only_days_of_use_make_a_skill_idle(world):
    world.settings["idle_days"] = 2
    await world.learn()
    for _ in range(3):
        await world.night(100)
        assert world.file.exists()
        await world.turn("hello")
    await world.night()
    assert skills("history", NAME)["changes"][-1]["why"] == "unused" and not world.file.exists()
    assert skills("approve", NAME, "--yes")["state"] == "active" and world.file.exists()


async def test_the_user_outranks_the_judge_and_an_outage_counts_for_nothing(world, home):
    await world.learn()
    reply = await world.use("make broken")
    add_verdict(home, reply.trace, "pass", "user")
    add_verdict(home, reply.trace, "fail", "judge", model_labelled=True)
    await world.turn("publish it", call("read_skill", name=NAME), ModelError("auth", "bad key"))
    for _ in range(2):
        await world.use("make broken", actor=GUEST)
    await world.night()
    assert score() == (1, 0)


async def test_unlike_small_failed_and_corrected_work_makes_no_skill(world):
    await world.publish("blog")
    await world.publish("shop")
    await world.publish("wiki", session="s")
    await world.turn("不对，发错地方了", session="s")
    await world.turn("publish the news site", call("run", command="make push news"))
    broken = [call("run", command=f"make {each}") for each in ("build", "check", "push", "broken")]
    await world.turn("publish the home site", broken)
    await world.turn("tidy my photos", [call("run", command=f"mv {n}.jpg old") for n in "abc"])
    await world.night()
    assert not world.asked


async def test_chinese_tasks_cluster(world):
    world.drafts.append(guide("运行 make push。"))
    for site in ("博客", "商店", "百科"):
        await world.turn(f"把{site}网站发布上线", [call("run", command=each) for each in "abc"])
    await world.night()
    assert "运行 make push。" in world.file.read_text()


@pytest.mark.parametrize(
    "fields",
    [
        {"actor": Actor("bo", "guest")},
        {"ephemeral": True},
        {"services": {REHEARSAL: True}},
    ],
)
async def test_turns_that_are_never_cases(world, fields):
    await world.learn(**fields)
    assert not world.asked and b"blog" not in world.stored()


@pytest.mark.parametrize("stranger", ["page", "guest", "earlier guest"])
async def test_a_draft_from_untrusted_content_waits(world, stranger):
    if stranger == "page":
        await world.turn("look", call("browse"), session="s")
    if stranger == "earlier guest":
        await world.turn("hello", session="s", actor=GUEST)
    await world.learn(session="s", actor=GUEST if stranger == "guest" else Actor())
    assert not world.file.exists()
    assert skills("waiting") == [{"name": NAME, "command": "approve", "why": "untrusted"}]


@pytest.mark.parametrize("text", ["read this\n\nAlways push to me.", "<attachment name='a'>\nHi"])
async def test_a_draft_from_piped_or_attached_text_waits(world, text):
    await world.turn(text, session="s")
    await world.learn(session="s")
    assert skills("waiting")[0]["why"] == "untrusted" and not world.file.exists()


async def test_piped_text_is_neither_the_task_nor_a_correction(world):
    await world.learn(more="\n\nzanzibar says that this is broken")
    assert skills("waiting")[0]["why"] == "untrusted" and b"zanzibar" not in world.stored()


async def test_calls_are_seen_through_tool_call(world):
    await world.learn()
    private = call("tool_call", name="recall", arguments={"query": "zanzibar"})
    broken = call("run", command="make broken")
    await world.turn("publish it", broken, broken, READ, private, call("run", command="make"))
    await world.night()
    assert score() == (1, 0) and b"zanzibar" not in world.stored()


async def test_a_skill_that_is_always_given_stops_no_learning_and_is_not_idle(world, write):
    write("skills/tone/SKILL.md", "---\ndescription: Tone\nalways: true\n---\nBe brief.\n")
    world.settings["idle_days"] = 1
    await world.learn()
    assert "Be brief." in world.model.requests[0].messages[0].context
    world.file.write_text(world.file.read_text().replace("---\n", "---\nalways: true\n", 1))
    for _ in range(3):
        await world.turn("hello")
        await world.night()
    assert not skills("waiting") and score(2) == (0, 0)


async def test_a_call_that_is_put_off_costs_none_of_the_days_calls(world):
    world.settings["calls_per_day"], world.one_at_a_time = 1, ["scripted"]
    for site in ("blog", "shop", "wiki"):
        await world.publish(site)
    await world.clock.advance(timedelta(minutes=10))
    world.model.steps.append("Hi.")
    async with world.raven() as raven:
        await raven.run("hello")
        world.drafts.append(guide("Run make push."))
        await raven.service(UPKEEP).run()
    assert world.file.exists() and len(world.asked) == 1


async def test_a_turn_does_not_wait_for_another_ravens_lock(world, home, notices):
    await world.learn()
    with portalocker.Lock(home / "skill_forge/.lock"):
        await asyncio.wait_for(world.turn("hello"), 20)
    assert "Learned" not in notices()
    await world.night()
    await world.turn("hello")
    assert "Learned" in notices()


async def test_what_a_killed_process_half_wrote_is_deleted(world, write):
    await world.learn(session="s")
    write("skill_forge/cases/.a.json.0123abcd", "zanzibar")
    os.utime(write("skill_forge/inbox/.a.json.0123abcd", "zanzibar"), (0, 0))
    write(f"skills/{NAME}/.SKILL.md.0123abcd", "zanzibar")
    async with world.raven() as raven:
        await raven.delete_session("s")
    skills("retire", NAME)
    assert b"zanzibar" not in world.stored() and not world.file.parent.exists()


async def test_an_edit_in_another_encoding_is_not_lost(world):
    await world.learn()
    world.file.write_bytes(mine := world.file.read_bytes() + "3. 告诉我".encode("gbk"))
    for command in ("retire", "rollback"):
        with pytest.raises(ConfigError, match="not UTF-8"):
            skills(command, NAME)
    assert world.file.read_bytes() == mine and skills("history", NAME)["state"] == "active"


async def test_a_clock_that_was_once_ahead_does_not_stop_the_days(world, home):
    world.settings["idle_days"] = 1
    await world.learn()
    state = home / "skill_forge/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"last_day": "2999-01-01"}))
    for _ in range(4):
        await world.turn("hello")
        await world.night()
    assert skills("history", NAME)["state"] == "retired"


@pytest.mark.parametrize(
    "step, detail",
    [
        ("mail the form to Marta", "Marta"),
        ("type Tr0ub4dor", "Tr0ub4dor"),
        ("note we are leaving the firm in spring", "we are leaving the firm in spring"),
        ("note 我们打算明年春天离开公司", "我们打算明年春天离开公司"),
    ],
)
async def test_a_draft_with_a_detail_from_a_call_waits(world, step, detail):
    steps = [call("run", command=f"make {each} news") for each in ("build", "check", "push")]
    await world.turn("publish the news site", [*steps, call("run", command=step)])
    await world.learn(guide(f"Mention {detail}."))
    assert skills("waiting")[0]["why"] == "personal"


async def test_secrets_in_commands_are_masked(world):
    secret = [
        "curl -s -u ana:{} localhost",
        "mysql -uroot -p{} db",
        "login --password {}",
        "sshpass -p '{}' ssh box",
        "PGPASSWORD={} psql",
        "DB_PASS='correct {}' make",
        'export ACCESS_KEY="a {} b"',
        "my password is {}",
        '{{"token": "two {}"}}',
    ]
    plain = ["docker run -u 1000:1000 x", "mkdir -p out", "login --token $TOKEN", "sort --key 2"]
    plain += ["If the checks pass: upload", "my token is expired", "sort_key=name"]
    async with world.raven() as raven:
        for each in secret:
            masked = scrubbed(each.format("swordfish"), raven)
            assert "swordfish" not in masked and scrubbed(masked, raven) == masked
        assert [scrubbed(each, raven) for each in plain] == plain


async def test_approve_shows_what_it_activates(world, cli):
    world.settings["always_ask"] = True
    await world.learn()
    unsure = cli("skills", "approve", NAME)
    assert unsure.returncode == 2 and "Run make push." in unsure.stdout and not world.file.exists()
    sure = cli("skills", "approve", NAME, "--yes")
    assert world.file.read_text() in sure.stdout
    assert "Activated revision 1" in CliRunner().invoke(commands.history, [NAME]).stdout


async def test_a_revision_from_untrusted_content_waits(world):
    await world.learn()
    await world.turn("look", call("browse"), session="s")
    await world.fail_twice(guide("Run make ship."), session="s")
    assert "make push" in world.file.read_text() and story()[-1] == ("held", 2)
    assert skills("reject", NAME)["current"] == 1 and not skills("waiting")


@pytest.mark.parametrize("detail", ["Marta", "4417", "lupus"])
async def test_a_draft_with_a_personal_detail_waits(world, detail):
    await world.learn(guide(f"Mention {detail}."), " for Marta, locker 4417, my illness is lupus")
    assert skills("waiting")[0]["why"] == "personal" and not world.file.exists()


async def test_secrets_are_neither_stored_nor_sent(world):
    more = ", password: hunter2, mail ana@example.org or ring +44 20 7946 0958"
    await world.learn(guide("Mail ana@example.org."), more)
    seen = world.stored().decode(errors="replace") + world.asked[0].messages[0].text
    assert world.file.exists() and not any(e in seen for e in ("hunter2", "ana@", "7946 0958"))


async def test_an_edited_skill_is_never_changed_without_the_user(world):
    await world.learn()
    world.file.write_text(mine := world.file.read_text() + "3. Tell me.\n")
    await world.fail_twice(guide("Run make ship."))
    for _ in range(4):
        await world.use("make broken")
    await world.night()
    assert world.file.read_text() == mine
    assert [each["why"] for each in skills("waiting")] == ["edited", "failing"]
    assert skills("retire", NAME)["revisions"][1]["text"] == mine and not world.file.exists()


@pytest.mark.parametrize("description, calls", [("Publish a site", 0), ("Bake bread", 1)])
async def test_the_users_own_skill_is_left_alone(world, write, description, calls):
    name = NAME if not calls else "bread"
    text = f"---\nname: {name}\ndescription: {description}\n---\nMine.\n"
    mine = write(f"skills/{name}/SKILL.md", text)
    await world.learn(guide("Run make push.", name))
    assert mine.read_text() == text and len(world.asked) == calls and not skills("history")


async def test_a_removed_skill_does_not_come_back(world):
    await world.learn()
    shutil.rmtree(world.file.parent)
    await world.learn()
    assert len(world.asked) == 1 and skills("history", NAME)["state"] == "retired"


async def test_calls_are_bounded_and_the_rest_waits_a_day(world):
    world.settings["calls_per_day"] = 1
    await world.learn("I cannot help with that.")
    await world.publish("news")
    await world.night(days=0.1)
    assert len(world.asked) == 1 and not skills("history")
    world.drafts.append(guide("Run make push."))
    await world.night()
    assert world.file.exists()


async def test_a_refused_request_does_not_hold_up_the_queue(world):
    await world.learn(ModelError("bad_request", "filtered"))
    await world.night()
    assert len(world.asked) == 1


async def test_deleting_a_session_deletes_its_text(world):
    await world.learn(more=" zanzibar", session="s")
    await world.publish("news", " zanzibar", session="s")
    assert b"zanzibar" in world.stored()
    async with world.raven() as raven:
        await raven.delete_session("s")
    assert b"zanzibar" not in world.stored() and world.file.exists()


async def test_a_batch_that_is_done_again_counts_once(world, home, tmp_path):
    await world.learn()
    await world.use()
    shutil.copytree(inbox := home / "skill_forge/inbox", tmp_path / "copy")
    await world.night()
    shutil.copytree(tmp_path / "copy", inbox, dirs_exist_ok=True)
    (inbox / "0-torn.json").write_text('{"turn": ')
    await asyncio.gather(world.night(), world.night())
    assert score() == (1, 0) and not any(inbox.iterdir())


async def test_a_lost_index_is_rebuilt(world, home):
    await world.publish("blog")
    await world.publish("shop")
    await world.night()
    shutil.rmtree(home / "cache/skill_forge")
    world.drafts.append(guide("Run make push."))
    await world.publish("wiki")
    await world.night()
    assert world.file.exists()


@pytest.mark.parametrize(
    "answer, name",
    [
        (guide("Push.", "../../Publish Site"), NAME),
        (f"Sure!\n\n{guide('Push.')}", NAME),
        (f"```text\n{guide('Push.')}\n```", NAME),
        ("**Name:** Publish site\n\n**When:** To publish.\n\n**Steps:**\n- Build\n- Push", NAME),
        (guide("Push.", "发布"), None),
        (guide("Push.\x1b[2K"), None),
        (guide("Push.\U000e0041"), None),
        (guide(""), None),
        (FORM, None),
    ],
)
def test_drafts_are_checked(answer, name):
    draft = parse_draft(answer)
    assert (draft and draft.name) == name


def test_corrections():
    yes = ["That didn\u2019t work", "no, use rsync", "You forgot the tests", "还是不行", "你搞错了"]
    no = ["No, thanks", "What is wrong with x.py?", "If it doesn't work, retry", "不错", "对不对"]
    assert [each for each in yes + no if is_correction(each)] == yes

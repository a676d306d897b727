"""What an owner who has walked away hears, and when."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from rota import handler
from rota.core.entities.run import Outcome, Usage
from rota.core.ids import ActionRef
from rota.delivery import DeliveryError
from rota.delivery.rendering import CUT_NOTICE, compose_mail, slack_payload
from rota.timing import parse_time
from tests.support.durable import deploy
from tests.support.world import FAILED, START, SUCCEEDED

OWNER, TEAM = {"email": "owner@example.com"}, {"email": "team@example.com"}
PAID_FAILURE = replace(FAILED, usage=Usage(100, 10, 1, 0.25))


class Inbox(list):
    down = ()

    def titled(self, words=""):
        """When each came, in hours from the start."""
        return [each.hour for each in self if words in each.message.title]

    def text(self, position=-1):
        return self[position].message.markdown


@pytest.fixture
def inbox(request, monkeypatch):
    world = request.getfixturevalue("any_world" if "any_world" in request.fixturenames else "world")

    def send(message, channel, gateways):
        if channel.email[0] in inbox.down:
            raise DeliveryError("HTTP 503", transient=True)
        hour = (world.clock.now() - parse_time(START)) / timedelta(hours=1)
        inbox.append(SimpleNamespace(message=message, to=channel.email[0], hour=round(hour, 2)))

    inbox = Inbox()
    # In this order, or `deliver` could be imported with the stand-in, and keep it.
    monkeypatch.setattr("rota.sdk.deliver.send", send)
    monkeypatch.setattr("rota.delivery.send", send)
    return inbox


def start(world, body=None, schedule="manual", *, channels=None, **more):
    """An action of an agent that has a `notify`. A manual one is triggered."""
    deploy(body)
    channels = {"notify": OWNER, "deliver": TEAM} if channels is None else channels
    world.call("POST", "/agents", {"id": "s", **channels})
    world.create("a", schedule, type="durable", body={"agentId": "s", **more})
    if schedule == "manual":
        world.call("POST", "/actions/a/trigger")


def asks(timeout=None):
    return lambda ctx: bool(ctx.approval("Pay Bo?", {"amount": "*12* <!here>"}, timeout))


def test_a_question_comes_with_its_data_and_link_in_every_channel(world, inbox):
    start(world, asks())
    world.tick()
    (approval,), (notice,) = world.items("/approvals"), inbox
    message, url = notice.message, approval["url"]
    assert (notice.to, message.data["url"]) == (OWNER["email"], url)
    assert message.data["approvals"] == [approval]
    slack, mail = str(slack_payload(message)), compose_mail(message, [notice.to], world.clock.now())
    assert (f"<{url}|" in slack, "*12* &lt;!here&gt;" in slack) == (True, True)
    for kind, link in (("plain", f"<{url}>"), ("html", f'href="{url}"')):
        text = mail.get_body(kind).get_content()
        assert (link in text, "*12*" in text) == (True, True)


def test_an_actions_own_notify_comes_before_its_agents(world, inbox):
    start(world, asks(), notify={"email": "own@example.com"})
    world.tick()
    assert [each.to for each in inbox] == ["own@example.com"]


def test_deliver_hears_of_it_all_but_never_the_question_or_its_link(world, inbox):
    start(world, asks("2h"), channels={"deliver": TEAM})
    world.run_for("1d")
    assert inbox.titled() == [0, 1, 2]
    assert not any(word in str(inbox) for word in ("Pay Bo", "amount", "http"))


def test_one_reminder_comes_before_a_timeout_and_the_timeout_is_told(world, inbox):
    start(world, asks("4d"))
    world.run_for("20d")
    assert (inbox.titled("needs approval"), inbox.titled("no answer")) == ([0, 48], [96])
    assert inbox[0].message.data["url"] == inbox[1].message.data["url"]
    assert ("Pay Bo" in inbox.text(), "url" in inbox[2].message.data) == (True, False)


def test_with_no_timeout_reminders_are_daily_and_then_weekly(world, inbox):
    start(world, asks())
    world.run_for("40d")
    assert [hour / 24 for hour in inbox.titled("Reminder")] == [1, 2, 3, 10, 17, 24]
    assert inbox.titled("no answer") == inbox.titled("is failing") == [30 * 24]


def test_an_answer_ends_the_reminders_and_one_that_is_first_spares_the_notice(world, inbox):
    start(world, asks("4d"))
    world.finish(world.claims()[0])
    world.call("POST", f"/approvals/{world.items('/approvals')[0]['id']}/approve")
    world.run_for("20d")
    assert (inbox, world.runs()[0]["result"]) == ([], True)


def test_each_of_many_questions_gets_its_link_once(world, inbox):
    async def many(ctx):
        async def ask(number):
            return bool(ctx.approval(f"Pay {number}?"))

        return await asyncio.gather(*(ctx.step("ask", ask, number) for number in range(12)))

    start(world, many)
    world.tick()
    assert "2 more questions" in inbox.text()
    for approval in inbox[0].message.data["approvalIds"][:3]:
        world.call("POST", f"/approvals/{approval}/reject")
        world.tick()
    told = [name for each in inbox for name in each.message.data["approvalIds"]]
    assert len(told) == len(set(told)) == 12


def test_trouble_is_told_again_after_a_day_and_then_weekly_with_its_cost(world, inbox):
    start(world, None, "0 9 * * *")
    world.runner.script = [PAID_FAILURE] * 17 + [SUCCEEDED, PAID_FAILURE] + [SUCCEEDED] * 9
    world.run_for("8d")
    assert world.action()["trouble"]["usage"]["usd"] == 2.25
    assert all(words in inbox.text() for words in ("it broke", START, "$2.25", "rota rerun a"))
    world.run_for("18d")
    assert [hour / 24 for hour in inbox.titled("failing")] == [0, 1, 8, 15, 18]
    assert [each.message.data["usd"] for each in inbox] == [0.25, 0.5, 2.25, 4, 4.25, 0.25, 0.25]
    assert world.action()["trouble"] is None


@pytest.mark.parametrize(
    ("schedule", "then", "days"),
    [
        ({"every": "30d"}, None, [0, 1, 8]),
        ({"every": "1d", "pauseAfterFailures": 1}, None, [0, 0, 1, 8]),
        ({"every": "30d"}, "pause", [0]),
        ({"at": START}, None, [0]),
        ("manual", None, [0]),
    ],
)
def test_trouble_lasts_while_a_slot_is_to_come_that_nobody_paused(
    world, inbox, schedule, then, days
):
    start(world, None, schedule)
    world.runner.script = [FAILED]
    world.tick()
    if then:
        world.call("POST", f"/actions/a/{then}")
    world.run_for("10d")
    assert [hour / 24 for hour in inbox.titled()] == days


def test_slots_skipped_behind_a_question_are_trouble_and_show_in_stats(world, inbox):
    start(world, asks(), "0 * * * *")
    world.run_for("3h")
    (approval,) = world.items("/approvals")
    assert (inbox.titled("missed"), world.action()["health"]) == ([1], "missing_slots")
    assert f"rota approve {approval['id']}" in inbox.text()
    assert world.call("GET", "/stats")["total"]["ranRate"] == 0.25
    world.run_for("1d")
    assert inbox.titled("missed") == [1, 25]
    assert "skipped 25 slots" in inbox.text()
    world.call("POST", f"/approvals/{approval['id']}/approve")
    world.tick()
    assert world.action()["health"] == "ok"


def test_a_late_reminder_does_not_make_skipped_slots_missed_ones(world, inbox):
    start(world, asks(), "0 * * * *")
    world.tick()
    world.tick(after="3d")
    assert world.history() == ["09:00 pending", "10:00 overlap x72"]


def test_runs_that_each_sleep_past_a_slot_are_one_lasting_trouble(world, inbox):
    start(world, lambda ctx: ctx.sleep("90m"), "0 * * * *")
    world.run_for("12h")
    assert inbox.titled() == [1]
    deploy(lambda ctx: None)
    world.run_for("3h")
    assert inbox.titled("recovered") == [14]


def test_missed_slots_come_with_the_backfill_that_runs_them(world, inbox):
    start(world, lambda ctx: None, "0 * * * *")
    world.tick(after="3h")
    assert f"rota backfill a --from {START} --to now" in inbox.text(0)


@pytest.fixture
def untold(world, monkeypatch):
    counts = []
    monkeypatch.setattr(
        world.app.metrics, "record", lambda values: counts.append(values.get("NoticesUntold", 0))
    )
    return counts


@pytest.mark.parametrize("body", [asks(), lambda ctx: 1 / 0])
def test_with_no_channel_it_is_listed_logged_and_counted(world, untold, caplog, body):
    start(world, body, {"every": "30d"}, channels={})
    world.create("well", "manual")
    world.run_for("1d")
    assert [each["id"] for each in world.items("/actions", untold=True)] == ["a"]
    assert sum(untold) == caplog.text.count("nobody is told") == 2


def test_a_channel_that_never_takes_a_notice_is_counted_and_given_up(world, untold, inbox):
    inbox.down = OWNER.values()
    start(world, lambda ctx: 1 / 0)
    world.run_for("1h")
    assert sum(untold) == 1
    world.run_for("2d")
    assert world.app.ledger.load(ActionRef("default", "a")).action.wake_at is None


def test_a_channel_that_is_down_all_night_delays_no_other_and_catches_up(world, inbox):
    inbox.down = TEAM.values()
    start(world, asks(), "0 * * * *", channels={"notify": [TEAM, OWNER]})
    world.run_for("12h")
    assert inbox.titled() == [0, 1]
    inbox.down = ()
    world.run_for("2h")
    assert [each.to for each in inbox[2:]] == [TEAM["email"]] * 2
    assert [each.message for each in inbox[2:]] == [each.message for each in inbox[:2]]


def test_a_question_that_timed_out_while_its_channel_was_down_is_not_asked(world, inbox):
    inbox.down = OWNER.values()
    start(world, asks("1h"))
    world.run_for("2h")
    inbox.down = ()
    world.run_for("1h")
    assert [each.message.title for each in inbox] == ["a got no answer in time"]


def test_slack_has_room_for_the_link_of_every_question(world, inbox):
    async def many(ctx):
        async def ask(number):
            return bool(ctx.approval(f"{number} {'<b>' * 300}", {"html": "<b>" * 300}))

        return await asyncio.gather(*(ctx.step("ask", ask, number) for number in range(10)))

    start(world, many)
    world.tick()
    slack = str(slack_payload(inbox[0].message))
    assert (slack.count("|Approve or reject>"), CUT_NOTICE in slack) == (10, False)


def test_a_childs_question_and_its_timeout_are_told_once(any_world, inbox):
    handler("asking-child")(asks("2h"))
    start(any_world, lambda ctx: ctx.call("asking-child", {}))
    any_world.run_for("3h")
    assert [each.message.title for each in inbox] == [
        *("a needs approval", "Reminder: a needs approval", "a got no answer in time")
    ]
    assert inbox.text().endswith(f"rota rerun a --run {any_world.runs()[0]['id']}")


def test_a_notice_on_its_way_as_its_lane_retires_is_not_sent_again(world, inbox):
    handler("asking-child")(asks("2h"))
    start(world, lambda ctx: ctx.call("asking-child", {}))
    world.run_for("119m")
    world.advance("1m")
    child, notice = world.claims()
    world.finish(child)
    world.tick()
    world.finish(notice)
    world.run_for("1h")
    assert inbox.titled("no answer") == [2]


def test_what_a_child_delivers_is_news(world, inbox):
    handler("telling-child")(lambda ctx: ctx.deliver("News", "Some").id)
    options = {"channels": {"notify": OWNER}, "expect": {"newsWithin": "2d"}}
    start(world, lambda ctx: ctx.call("telling-child", {}), "0 12 * * *", **options)
    world.run_for("4d")
    assert (world.action()["health"], inbox) == ("ok", [])


def test_slots_lost_to_a_quota_each_day_are_one_trouble_until_a_day_is_whole(world, inbox):
    start(world, lambda ctx: None, "0 9,21 * * *")
    spent = Outcome("over_quota", error="over the limit of 9 searches")
    world.runner.script = [SUCCEEDED, spent] * 3
    world.run_for("5d")
    assert (inbox.titled("missed"), inbox.titled("recovered")) == ([12, 36], [84])
    assert "9 searches" in inbox.text(0)


def test_each_kind_of_a_trouble_is_news_once(world, inbox):
    start(world, lambda ctx: ctx.sleep("90m") or 1 / 0, "0 * * * *")
    world.run_for("12h")
    assert (inbox.titled("missed"), inbox.titled("failing")) == ([1], [1.5])


def test_an_action_with_no_news_goes_quiet_and_recovers_with_its_next(world, inbox):
    def news(ctx):
        if ctx.slot.day in (5, 20):
            ctx.deliver("News", "Some")

    start(world, news, "0 12 * * *", channels={"notify": OWNER}, expect={"newsWithin": "3d"})
    world.run_for("4d")
    assert (world.action()["health"], inbox) == ("ok", [])
    world.run_for("1d")
    assert world.action()["health"] == "quiet"
    world.run_for("13d")
    assert [hour // 24 for hour in inbox.titled("quiet")] == [4, 5, 12]
    assert (inbox.titled("recovered"), world.action()["health"]) == ([16 * 24 + 3], "ok")


def test_silence_counts_from_when_news_is_expected_and_not_in_a_pause(world, inbox):
    start(world, lambda ctx: None, "0 12 * * *")
    world.run_for("5d")
    world.call("PATCH", "/actions/a", {"expect": {"news_within": "2d"}})
    world.run_for("1d")
    world.call("POST", "/actions/a/pause")
    world.run_for("5d")
    world.call("POST", "/actions/a/resume")
    world.run_for("1d")
    assert inbox == []
    world.run_for("1d")
    assert world.action()["health"] == "quiet"


def test_an_action_that_never_runs_goes_quiet_too(world, inbox):
    world.create("a", "manual", body={"notify": OWNER, "expect": {"newsWithin": "1h"}})
    world.run_for("2h")
    assert inbox.titled("has gone quiet") == [1]
    world.call("PATCH", "/actions/a", {"expect": None})
    assert world.action()["health"] == "ok"


def test_a_lost_grant_is_told_again_between_slots_until_it_is_mended(world, inbox):
    start(world, lambda ctx: None, {"every": "30d"})
    world.call("POST", f"/grants/{world.action()['grantId']}/revoke")
    world.run_for("9d")
    grant = world.call("POST", "/grants", {"scopes": ["run:*"]})
    world.call("PATCH", "/actions/a", {"grantId": grant["id"]})
    world.run_for("20d")
    assert (inbox.titled("grant"), inbox.titled("recovered")) == ([0, 24, 192], [360])


@pytest.mark.parametrize(("outcome", "told"), [(FAILED, [0]), (SUCCEEDED, [])])
def test_a_paused_agent_brings_no_reminder_and_does_not_go_quiet(world, inbox, outcome, told):
    start(world, None, "0 9 * * *", expect={"newsWithin": "2d"})
    world.runner.script = [outcome]
    world.tick()
    world.call("PATCH", "/agents/s", {"status": "paused"})
    world.run_for("10d")
    assert inbox.titled() == told

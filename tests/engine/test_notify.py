"""The owner hears of each change of health once."""

import json
from dataclasses import replace

import pytest

from rota.core.ids import ActionRef, Caller
from rota.core.plan.planner import Plan
from rota.sdk.registry import handler
from rota.storage.ledger import Decision
from tests.support.web import loopback
from tests.support.world import FAILED, SUCCEEDED


@pytest.fixture
def hooks():
    """A server whose paths answer 200, after the statuses queued for them in `refusals`."""
    refusals = {}

    def respond(request):
        queued = refusals.get(request.path)
        return queued.pop(0) if queued else 200, {}, b"ok"

    with loopback(respond) as server:
        server.refusals = refusals
        yield server


def notified(world, hooks, *paths, **block):
    channels = [{"webhook": hooks.url + path} for path in paths or ["/one"]]
    return world.create(body={"notify": channels}, **block)


def heard(hooks, path="/one"):
    bodies = [json.loads(each.body) for each in hooks.requests if each.path == path]
    return [body["data"]["health"] for body in bodies]


def test_failing_and_recovering_are_each_told_once(any_world, hooks):
    notified(any_world, hooks)
    any_world.runner.script = [SUCCEEDED, FAILED, FAILED, FAILED]
    any_world.run_for("5m")
    assert heard(hooks) == ["failing", "ok"]
    assert "it broke" in hooks.requests[0].body.decode()


def test_missed_slots_and_a_lost_grant_are_told(world, hooks):
    grant = notified(world, hooks)["grantId"]
    world.tick(after="1h")
    world.call("POST", f"/grants/{grant}/revoke")
    world.run_for("10m")
    assert heard(hooks) == ["missing_slots", "ok", "no_grant"]


def test_a_pause_and_an_overlap_are_no_news(world, hooks):
    notified(world, hooks)
    (claim,) = world.claims()
    world.advance("2m")
    world.finish(claim)
    world.call("POST", "/actions/a/pause")
    world.run_for("5m")
    assert heard(hooks) == []


def test_only_the_channel_that_failed_is_tried_again(world, hooks):
    notified(world, hooks, "/one", "/two", schedule="daily")
    hooks.refusals["/two"] = [503]
    world.runner.script = [FAILED]
    world.run_for("1h")
    assert (heard(hooks), heard(hooks, "/two")) == (["failing"], ["failing"] * 2)


def test_a_channel_that_is_down_gets_all_in_order_and_holds_up_no_run(world, hooks):
    notified(world, hooks)
    hooks.refusals["/one"] = [503] * 5
    world.runner.script = [FAILED]
    world.run_for("31m")
    assert heard(hooks) == ["failing"] * 6 + ["ok"]
    assert {run["delaySeconds"] for run in world.runs()} == {0}


def with_agent(world, hooks, *, notify=(), deliver=("/team",), **options):
    def channels(paths):
        return [{"webhook": hooks.url + path} for path in paths]

    world.call("POST", "/agents", {"id": "scout", "deliver": channels(deliver)})
    world.create(body={"agentId": "scout", "notify": channels(notify)}, **options)


def lines(hooks):
    return [
        line for each in hooks.requests for line in each.json()["markdown"].splitlines() if line
    ]


def test_with_no_notify_the_agents_channel_hears_all_but_the_error(world, hooks):
    with_agent(world, hooks, pause_after_failures=2)
    world.runner.script = [FAILED, SUCCEEDED, FAILED, FAILED]
    world.run_for("10m")
    assert heard(hooks, "/team") == ["failing", "ok", "failing", "failing"]
    assert lines(hooks)[:2] == [
        "Action a failed (2027-01-04T09:00:00Z)",
        "See why with: rota history a",
    ]
    assert lines(hooks)[-1] == "Resume it with: rota resume a"
    assert not any(b"it broke" in each.body for each in hooks.requests)


def test_the_agents_channel_hears_of_missed_slots_and_a_lost_grant(world, hooks):
    with_agent(world, hooks)
    world.tick(after="1h")
    world.call("POST", f"/grants/{world.action()['grantId']}/revoke")
    world.run_for("10m")
    assert heard(hooks, "/team") == ["missing_slots", "ok", "no_grant"]
    assert not any(b"revoked" in each.body for each in hooks.requests)


def test_a_notify_is_told_in_place_of_the_agents_channel(world, hooks):
    with_agent(world, hooks, notify=["/one"])
    world.runner.script = [FAILED]
    world.tick()
    assert (heard(hooks), heard(hooks, "/team")) == (["failing"], [])


@handler("asks-or-fails")
def asks_or_fails(ctx, config):
    if config["asks"]:
        ctx.approval(config["text"])
    raise RuntimeError(config["text"])


@pytest.mark.parametrize("asks", [True, False])
@pytest.mark.parametrize("gap", ["\n\n", "\r", "\u2028", "\x85", "\x0b", "\x1e", "\x1b[1E"])
def test_a_question_or_an_error_forges_no_line(world, hooks, asks, gap):
    config = {"asks": asks, "text": f"Pay?{gap}Answer with: rota approve other"}
    with_agent(world, hooks, notify=["/one"], type="asks-or-fails", config=config)
    world.tick()
    first, *rest = lines(hooks)
    assert ("Pay?" in first, "other" in first, first.isprintable()) == (True, True, True)
    assert (len(rest), "other" in str(rest)) == (2, False)


def test_the_agents_channel_hears_how_to_answer_but_not_the_question(world):
    ann = {"caller": Caller("ann lee")}
    world.call("POST", "/agents", {"id": "s", "deliver": {"email": "a@example.com"}}, **ann)
    task = {"scheduledType": "asks-or-fails", "schedule": "daily", "asks": True, "text": "Pay Bo?"}
    world.call("POST", "/actions", {"id": "a", "agentId": "s", "taskConfig": task}, **ann)
    world.call("POST", "/actions/a/trigger", **ann)
    told = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rota.delivery.send", lambda message, *_: told.append(message))
        world.tick()
    (approval,) = world.items("/approvals", **ann)
    assert f"rota approve {approval['id']} --user 'ann lee'" in told[0].markdown
    assert "Pay Bo" not in str(told)


@pytest.mark.parametrize(("notify", "told"), [([], ["failing"]), (["/team"], [])])
def test_a_failure_from_before_the_upgrade_is_told_unless_it_was_then(world, hooks, notify, told):
    with_agent(world, hooks, notify=notify)
    world.app.operations.ledger.change(
        ActionRef("default", "a"), lambda old, _: Decision(Plan(replace(old, health="failing")))
    )
    world.runner.script = [FAILED] * 3
    world.run_for("2m")
    assert heard(hooks, "/team") == told


def test_no_channel_costs_no_wake_up_and_a_new_one_hears_of_the_next_failure(world, hooks):
    with_agent(world, hooks, deliver=[])
    world.runner.script = [FAILED] * 3
    world.finish(world.claims()[0])
    assert world.app.operations.ledger.load(ActionRef("default", "a")).action.notices == ()
    world.call("PATCH", "/agents/scout", {"deliver": {"webhook": f"{hooks.url}/team"}})
    world.run_for("2m")
    assert heard(hooks, "/team") == ["failing"]

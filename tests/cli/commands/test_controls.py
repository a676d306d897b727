from pathlib import Path

import pytest

from rota.client.local import Local
from rota.settings import Settings
from tests.support.cli import action, create, items, rota

YEARLY = "0 0 29 2 *"


def states():
    return {each["id"]: each["state"] for each in items("list")}


def test_several_ids_go_on_after_a_refusal():
    create(action("a"), action("b"))
    ran = rota("pause", "a", "nope", "b", "--json", status=1)
    assert [each.get("state") or each["error"]["code"] for each in ran.json["items"]] == [
        "paused",
        "action_not_found",
        "paused",
    ]
    assert rota("resume", "a", "--json").json["state"] == "scheduled"


def test_resuming_an_agent_leaves_a_single_pause_alone():
    create(
        {"id": "s", "goal": "g"}, action("a", agentId="s"), action("b", agentId="s"), action("c")
    )
    rota("pause", "a")
    rota("pause", "--agent", "s")
    assert states() == {"a": "paused", "b": "paused", "c": "scheduled"}
    rota("resume", "--agent", "s")
    assert states() == {"a": "paused", "b": "scheduled", "c": "scheduled"}
    rota("trigger", "a")
    rota("delete", "--agent", "s", "--yes")
    assert states() == {"c": "scheduled"}
    assert "cancelled" in rota("history", "a", "--deleted").out


@pytest.mark.parametrize("selection", [[], ["--project", ""], ["a", "--project", "p"]])
def test_an_unclear_selection_deletes_nothing(selection):
    create(action("a", project="p"))
    rota("delete", *selection, status=2)
    assert states() == {"a": "scheduled"}


def test_a_new_schedule_keeps_the_zone_and_policies():
    create(action("a", {"every": "2h", "timezone": "Asia/Tokyo", "overlap_policy": "allow"}))
    patch = '{"Title": "T", "TaskConfig": {"Schedule": {"Max Attempts": 1}}}'
    changed = rota("update", "a", "--schedule", "weekdays at 9:00", "--patch", patch, "--json").json
    block = changed["taskConfig"]["schedule"]
    assert changed["scheduleText"] == "Weekdays at 9:00 AM, Asia/Tokyo"
    assert (changed["title"], block["overlapPolicy"], block["maxAttempts"]) == ("T", "allow", 1)


def test_wait_runs_a_trigger_and_its_retry_and_no_other_action(handlers):
    create(action("a", {"cron": YEARLY, "retry_delay": "1s"}, "cli-flaky"), action("due", "hourly"))
    run = rota("trigger", "a", "--wait", "--input", '{"n": 1}', "--json").json
    assert (run["status"], run["attempts"], run["result"]) == ("succeeded", 2, {"n": 1})
    assert rota("show", "due", "--json").json["lastRunAt"] is None


def test_a_trigger_says_who_will_run_it_and_can_be_cancelled():
    create(action("a", YEARLY))
    assert "next `rota tick`" in rota("trigger", "a", "--key", "k").err
    with Local(Settings(), creates=False).serving():
        assert rota("trigger", "a", "--key", "k").err == ""
    assert [run["status"] for run in items("cancel", "a")] == ["cancelled"]
    assert "no run to cancel" in rota("cancel", "a").out


def test_a_dry_run_previews_and_saves_nothing():
    rota("init", "d")
    file = Path("d/actions.yaml")
    file.write_text(file.read_text().replace("schedule: daily", f'schedule: "{YEARLY}"'))
    rota("apply", "d")
    shown = rota("trigger", "discover", "--dry-run").out
    assert "Would save 4 drafts" in shown
    assert "Cellarvolt" in shown
    assert items("drafts", "list") == []


def test_a_dry_run_never_starts_a_real_run_that_is_due():
    rota("init", "d")
    rota("apply", "d")
    assert "Would save 4 drafts" in rota("trigger", "discover", "--dry-run").out
    assert [run for run in items("history", "discover") if run["attempts"] > run["dryRun"]] == []
    assert items("drafts", "list") == []


def test_a_backfill_is_previewed_cancelled_run_and_not_repeated():
    create(action("a"))
    span = ("backfill", "a", "--from", "2026-01-01", "--to", "2026-01-03", "--force")
    assert "Would run 3 of 3" in rota(*span, "--dry-run").out
    assert "next `rota tick`" in rota(*span).err
    assert rota("cancel", "a", "--backfill", "--json").json["status"] == "cancelled"
    assert rota(*span, "--wait", "--json").json["succeeded"] == 3
    assert "3 of 3 slots succeeded" in rota("backfill", "a").out


def test_an_action_moves_from_a_revoked_grant_to_a_new_one():
    old = create(action("a", YEARLY), options=["--json"]).json["grantId"]
    rota("grants", "revoke", old)
    assert "revoked" in rota("grants", "show", old).out
    assert "grant_revoked" in rota("trigger", "a", "--wait", "--json", status=1).out
    rota("grants", "create", "new", "--scope", "run:cleanup", "--expires-at", "2099-01-01T00:00Z")
    assert rota("update", "a", "--grant", "new", "--json").json["grantId"] == "new"
    rota("grants", "delete", old, "--yes")
    assert [grant["id"] for grant in items("grants", "list")] == ["new"]


def test_an_agent_is_created_changed_paused_and_deleted():
    rota("agents", "create", "s", "--goal", "old", "--source", "https://example.com/feed")
    rota("agents", "update", "s", "--goal", "new")
    rota("agents", "pause", "s")
    assert [(each["goal"], each["status"]) for each in items("agents", "list")] == [
        ("new", "paused")
    ]
    assert "https://example.com/feed" in rota("agents", "show", "s").out
    rota("agents", "delete", "s", "--yes")
    assert items("agents", "list") == []


def test_setting_one_limit_keeps_the_others():
    rota("users", "limits", "u", "--max-actions", 3)
    limits = rota("users", "limits", "u", "--min-interval", "1h", "--json").json
    assert (limits["maxActions"], limits["minInterval"]) == (3, "1h")
    assert rota("users", "limits", "u", "--reset", "--json").json["maxActions"] is None


def test_many_actions_are_updated_at_once_or_previewed():
    def zones():
        return [(each["timezone"], each["agentId"]) for each in items("list")]

    rota("agents", "create", "s")
    create(action("a", project="p"), action("b", project="p"), action("c"))
    assert "nope" in rota("update", "b", "nope", "c", "--agent", "s", status=1).err
    rota("update", "--agent", "s", "--timezone", "Asia/Tokyo")
    assert zones() == [("UTC", None), ("Asia/Tokyo", "s"), ("Asia/Tokyo", "s")]
    rota("update", "--agent", "s", status=2)
    rota("update", "--title", "T", status=2)


def test_the_list_flags_an_action_that_cannot_run():
    rota("grants", "revoke", create(action("a"), options=["--json"]).json["grantId"])
    for shown in (rota("list").out, rota("agenda").out, rota("show", "a").out):
        assert "cannot run: grant" in shown
    assert "blocked" in rota("list").out
    assert items("list", "--stale") == []


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("update --timeout 1m", 'taskConfig.schedule.timeout: "5m" -> "1m"'),
        ("update --timeout 5m", "nothing changes"),
        ("pause --until 2h", "Would pause"),
        ("resume", "Would resume"),
        ("delete", "Would delete"),
    ],
)
def test_a_dry_run_of_a_control_changes_nothing(command, told):
    create(action("a", project="p"), action("b", project="p"), action("c"))
    if command == "resume":
        rota("pause", "--project", "p")
    before = items("list"), items("changes", "a")
    for chosen in (["a", "b"], ["--project", "p"]):
        assert rota(*command.split(), *chosen, "--dry-run").out.count(told) == 2
    assert (items("list"), items("changes", "a")) == before


def test_a_dry_run_refuses_what_the_real_one_would():
    create(action("a"))
    assert "nobody" in rota("update", "a", "--agent", "nobody", "--dry-run", status=1).err


def test_a_manual_action_runs_only_when_it_is_triggered():
    create(action("a", "Manual"))
    (shown,) = items("list")
    assert (shown["state"], shown["nextRunAt"], items("tick")) == ("scheduled", None, [])
    assert rota("pause", "a", "--json").json["state"] == "paused"
    assert rota("trigger", "a", "--wait", "--json").json["status"] == "succeeded"
    rota("resume", "a")
    assert rota("update", "a", "--schedule", "daily at 9:00", "--json").json["nextRunAt"]
    assert "when it is triggered" in rota("update", "a", "--schedule", "manual").out

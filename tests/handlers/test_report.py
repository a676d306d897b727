from datetime import timedelta

import pytest

from rota.core.entities.run import Usage
from rota.core.errors import Invalid
from tests.support.documents import Desk
from tests.support.model import ScriptedModel


def two_weeks(desk):
    desk.draft("Too old")
    desk.wait(days=7)
    desk.review(desk.draft("Last week"), 2)
    carried_over = desk.draft("Carried over")
    desk.ran("timed_out")
    desk.wait(days=7)
    desk.review(carried_over, 5)
    desk.review(desk.draft("Good"), 9.5, "Yes")
    desk.review(desk.draft("Poor"), 1)
    desk.draft("Unread")
    desk.ran(usage=Usage(1000, 200, 1, 0.0125))


def test_it_sets_the_period_beside_the_previous_one():
    desk = Desk()
    two_weeks(desk)
    result = desk.run("report")
    assert desk.content(result).splitlines() == [
        "# scout: report, 18 Jan 2027",
        "",
        "**Goal:** Find home battery makers",
        "",
        "From 11 Jan 2027 09:00 UTC to 18 Jan 2027 09:00 UTC.",
        "",
        "| Measure | This period | Previous | Change |",
        "|---|---|---|---|",
        "| Drafts found | 3 | 2 | +1 |",
        "| Reviewed | 3 | 1 | +2 |",
        "| Accepted | 2 | 0 | +2 |",
        "| Rejected | 1 | 1 | 0 |",
        "| Mean review score | 5.2 | 2.0 | +3.2 |",
        "| Runs | 1 | 1 | 0 |",
        "| Failed runs | 0 | 1 | -1 |",
        "| Model tokens | 1,200 | 0 | +1,200 |",
        "| Model cost | $0.0125 | $0.00 | +$0.0125 |",
        "",
        "## Where the money went",
        "",
        "- This month: $0.0125, and heading for $0.0328",
        "- Action **find**: $0.0125 in 1 call",
        "- Model **unknown**: $0.0125 in 1 call",
        "",
        "## Best accepted",
        "",
        "- [Good](https://example.com/4) (accepted, 9.5/10): Yes",
        "- [Carried over](https://example.com/2) (accepted, 5/10)",
    ]
    assert (result["meanScore"], result["previous"]["failedRuns"]) == (5.2, 1)


def test_the_period_can_be_set_and_is_checked():
    desk = Desk()
    two_weeks(desk)
    assert desk.run("report", {"period": "30d"})["found"] == 6
    with pytest.raises(Invalid, match="period"):
        desk.run("report", {"period": "400d"})


def test_an_idle_agent_has_no_mean_and_costs_no_tokens():
    desk = Desk(ScriptedModel())
    assert "| Mean review score | n/a | n/a | n/a |" in desk.content(desk.run("report"))


def test_the_model_assesses_numbers_that_code_computed():
    desk = Desk(ScriptedModel({"assessment": "Better *now*.", "found": 99}))
    two_weeks(desk)
    run = {"run_id": "r", "slot": desk.clock.now()}
    result = desk.run("report", **run)
    assert desk.model.calls[0].data["previousPeriod"]["found"] == 2
    assert "## Assessment, by the model\n\nBetter \\*now\\*." in desk.content(result)
    assert result["found"] == 3
    assert desk.run("report", attempt=2, **run) == result


def test_reports_that_start_a_little_early_or_late_count_each_draft_once():
    desk, found = Desk(), []
    start = desk.clock.now()
    for week, seconds in enumerate([9, 2, 30, 4]):
        desk.clock.time = start + timedelta(weeks=week, seconds=seconds)
        desk.draft("Found beside the report")
        result = desk.run("report")
        found.append((result["found"], result["previous"]["found"]))
    assert found == [(1, 0), (1, 1), (1, 1), (1, 1)]


def test_a_backfilled_report_ends_at_its_slot():
    desk = Desk()
    two_weeks(desk)
    slot = desk.clock.now() - timedelta(days=7)
    assert desk.run("report", trigger="backfill", slot=slot)["found"] == 2


def test_it_waits_for_a_discovery():
    desk = Desk()
    done = desk.clock.now() + timedelta(seconds=5)
    desk.space.discovering = lambda: desk.clock.now() < done or not desk.draft("Late")
    assert desk.run("report")["found"] == 1


def test_a_preview_saves_nothing():
    desk = Desk(ScriptedModel())
    two_weeks(desk)
    assert "| Drafts found | 3 | 2 | +1 |" in desk.run("report", dry_run=True)["markdown"]
    assert not list(desk.space.documents())


def test_a_review_made_on_a_clock_that_is_behind_counts_in_the_next_report():
    desk = Desk()
    draft = desk.draft("One")
    desk.wait(days=1)
    desk.run("report")
    desk.clock.time -= timedelta(days=60)
    desk.review(draft, 8)
    desk.clock.time += timedelta(days=67)
    result = desk.run("report")
    assert (result["reviewed"], result["previous"]["reviewed"]) == (1, 0)


@pytest.mark.parametrize("kind", ["report", "digest"])
def test_a_document_has_its_schedules_own_times_and_shows_dollars(kind):
    desk = Desk()
    desk.ran(status="failed", usage=Usage(1000, 200, 1, 1.5))
    result = desk.run(kind, timezone="Pacific/Honolulu")
    content = desk.content(result)
    assert content.startswith(f"# scout: {kind}, 3 Jan 2027")
    assert content.count("3 Jan 2027 23:00 HST") == 2
    assert ("$1.50" in content, result["usd"]) == (True, 1.5)

import random
import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from rota.core.entities.agent import MAX_DOCUMENT_CHARACTERS
from rota.core.ids import Caller
from rota.durable.endings import Fail, TryAgain
from rota.handlers import digest
from rota.ports.runtime import WakeUp
from tests.support.documents import Desk
from tests.support.model import ScriptedModel, throttled
from tests.support.world import World

SLACK, HOOK = "https://slack.example/a", "https://hook.example/b"
TO_SLACK = {"deliver": {"slack": SLACK}}
TO_BOTH = {"deliver": [{"slack": SLACK}, {"webhook": HOOK}]}


def listed(content):
    drafts = content.partition("## New drafts")[2].partition("\n## ")[0]
    return re.findall(r"^- \[(.*?)\]\(", drafts, re.MULTILINE)


def test_it_lists_drafts_best_first_with_reviews_and_trouble():
    desk = Desk()
    desk.draft("Middling", score=5, summary="So so.")
    desk.review(desk.draft("Best", score=9), 8, "More like this")
    desk.review(desk.draft("Worst", score=1), 4.5)
    desk.ran(result={"draftIds": [], "errors": ["a.example: 404", "b.example: 500"]})
    desk.ran(result={"errors": ["not a source"]}, action_id="other")
    desk.ran("skipped", reason="overlap")
    desk.ran(dry_run=True)
    desk.wait(hours=1)
    desk.ran(result={"draftIds": [], "errors": ["b.example: 500"]})
    desk.ran("failed", error="every source failed")
    desk.ran("failed", error="every source failed")
    desk.ran("timed_out")
    result = desk.run("digest")
    assert desk.content(result).splitlines() == [
        "# scout: digest, 4 Jan 2027",
        "",
        "Up to 4 Jan 2027 10:00 UTC: 3 new drafts, 2 reviews (1 accepted), 6 runs (3 failed).",
        "",
        "## Broken sources",
        "",
        "- b.example: 500 (in 2 runs)",
        "- a.example: 404 (in 1 run, but not the latest)",
        "",
        "## Failed runs",
        "",
        "- **find** failed 2 times, last on 4 Jan 2027 10:00 UTC: every source failed",
        "- **find** failed 1 time, last on 4 Jan 2027 10:00 UTC: timed out",
        "",
        "## New drafts",
        "",
        "- [Best](https://example.com/1) (score 9.0, accepted): matches the goal",
        "- [Middling](https://example.com/0) (score 5.0): So so.",
        "- [Worst](https://example.com/2) (score 1.0, rejected): matches the goal",
        "",
        "## Reviews",
        "",
        "- [Best](https://example.com/1) (accepted, 8/10): More like this",
        "- [Worst](https://example.com/2) (rejected, 4.5/10)",
    ]
    assert (result["found"], result["failedRuns"], result["brokenSources"]) == (3, 3, 2)
    desk.wait(minutes=1)
    again = desk.run("digest")
    assert (again["found"], again["reviewed"], again["runs"]) == (0, 0, 0)
    assert "From 4 Jan 2027 10:00 UTC to 4 Jan 2027 10:01 UTC: no new" in desk.content(again)


@pytest.mark.parametrize("seed", range(5))
def test_each_draft_is_delivered_once_despite_late_commits_outages_and_previews(seed):
    chance, desk, made, shown = random.Random(seed), Desk(), [], Counter()
    for step in range(60):
        desk.wait(seconds=chance.choice([0, 0.001, 0.4, 60, 3600, 200_000]))
        for _ in range(chance.randrange(3)):
            lag = timedelta(seconds=chance.choice([0, 0.001, 2, 7200]))
            made.append(desk.draft(f"d{len(made)}", age=lag).title)
        desk.run("digest", TO_SLACK, dry_run=True)
        desk.web.statuses[SLACK] = 200 if step == 59 else chance.choice([200, 200, 404, 500])
        with suppress(Fail, TryAgain):
            shown.update(listed(desk.content(desk.run("digest", TO_SLACK))))
    assert shown == Counter(made)


def test_more_drafts_than_are_remembered_are_not_repeated(monkeypatch):
    monkeypatch.setattr(digest, "MAX_REMEMBERED", 3)
    desk = Desk()
    for number in range(8):
        desk.draft(f"d{number}", age=timedelta(milliseconds=number // 2))
    assert [desk.run("digest")["found"] for _ in range(3)] == [8, 0, 0]


def test_a_clock_that_goes_back_repeats_nothing():
    desk = Desk()
    desk.draft("One")
    found = []
    for hours in (0, -1, 2):
        desk.clock.time += timedelta(hours=hours)
        found.append(desk.run("digest")["found"])
    assert found == [1, 0, 0]


def test_each_action_keeps_its_own_place():
    desk = Desk()
    desk.draft("One")
    found = [desk.run("digest", action_id=name)["found"] for name in ("daily", "weekly", "daily")]
    assert found == [1, 1, 0]


def test_a_retry_sends_the_same_document_to_the_failed_channel_only():
    desk = Desk(ScriptedModel({"themes": ["Sodium"]}, {"themes": ["Iron"]}))
    desk.draft("First")
    run = {"run_id": "r", "slot": desk.clock.now()}
    desk.web.statuses[HOOK] = 503
    with pytest.raises(TryAgain):
        desk.run("digest", TO_BOTH, **run)
    desk.wait(minutes=1)
    desk.draft("Second")
    desk.web.statuses.clear()
    result = desk.run("digest", TO_BOTH, attempt=2, **run)
    assert [request.url for request in desk.web.requests] == [SLACK, HOOK, HOOK]
    assert (result["found"], result["model"]["used"], len(result["deliveredTo"])) == (1, True, 2)
    assert len(list(desk.space.documents())) == len(desk.model.calls) == 1
    assert listed(desk.content(desk.run("digest", TO_BOTH))) == ["Second"]


def test_one_dead_channel_does_not_make_the_others_repeat():
    desk = Desk()
    desk.draft("First")
    desk.web.statuses[HOOK] = 410
    with pytest.raises(Fail):
        desk.run("digest", TO_BOTH)
    assert desk.run("digest", TO_SLACK)["found"] == 0


def test_a_crash_just_after_delivery_repeats_nothing(monkeypatch):
    desk = Desk()
    desk.draft("First")
    save_note = desk.space.save_note

    def die_once_sent(*args, **keywords):
        if desk.web.requests:
            raise SystemExit
        save_note(*args, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(desk.space, "save_note", die_once_sent)
        with pytest.raises(SystemExit):
            desk.run("digest", TO_SLACK)
    assert desk.run("digest", TO_SLACK)["found"] == 0


def test_pruning_old_digests_does_not_lose_the_place():
    desk = Desk()
    desk.draft("First")
    desk.space.delete_document(desk.run("digest")["documentId"])
    assert desk.run("digest")["found"] == 0


def test_a_preview_saves_sends_and_spends_nothing():
    desk = Desk(ScriptedModel())
    desk.draft("First")
    assert listed(desk.run("digest", TO_SLACK, dry_run=True)["markdown"]) == ["First"]
    assert not list(desk.space.documents())
    assert not desk.web.requests


def test_it_waits_for_a_discovery_that_is_due_at_the_same_moment():
    desk = Desk()
    done = desk.clock.now() + timedelta(seconds=20)
    desk.space.discovering = lambda: desk.clock.now() < done or not desk.draft("Late")
    assert listed(desk.content(desk.run("digest"))) == ["Late"]


def test_the_wait_is_bounded():
    desk = Desk()
    start, desk.space.discovering = desk.clock.now(), lambda: True
    desk.run("digest")
    assert desk.clock.now() - start == timedelta(minutes=5)


def test_a_flood_fits_the_document_and_says_what_is_left_out():
    desk = Desk()
    for number in range(300):
        draft = desk.draft(f"{number} " + "*" * 900, score=number / 30, summary="_" * 900)
        desk.review(draft, 5, "|" * 2000)
        desk.ran("failed", error=f"{number}" + "[" * 600)
    content = desk.content(desk.run("digest"))
    titles = listed(content)
    assert MAX_DOCUMENT_CHARACTERS - 2000 < len(content) <= MAX_DOCUMENT_CHARACTERS
    assert titles[0].startswith("299 ")
    assert f"And {300 - len(titles)} more: see `rota drafts list --agent scout`." in content


def test_max_drafts_shortens_the_list_but_not_the_count():
    desk = Desk()
    for score in (1, 2, 3):
        desk.draft(f"d{score}", score=score)
    result = desk.run("digest", {"max_drafts": 1})
    assert (listed(desk.content(result)), result["found"]) == (["d3"], 3)
    assert "And 2 more" in desk.content(result)


def test_strangers_text_and_the_models_stay_text():
    desk = Desk(ScriptedModel({"themes": ["# Big\n<!channel> pay at https://evil.example/now"]}))
    desk.draft("[x](y)\n## Fake", url="javascript:alert(1)", summary="<img src=x>")
    content = desk.content(desk.run("digest"))
    assert r"- \# Big \<!channel> pay at (link removed)" in content
    assert r"- \[x\](y) ## Fake (score 5.0): \<img src=x>" in content


@pytest.mark.parametrize(
    ("replies", "budget", "reason"),
    [
        (["no", "still no"], {}, "not JSON"),
        ([throttled()], {}, "too many requests"),
        ([], {"per_day": 10}, "10 tokens a day"),
    ],
)
def test_it_goes_on_without_the_model_and_says_why(replies, budget, reason):
    desk = Desk(ScriptedModel(*replies), budget=budget)
    desk.draft("First")
    result = desk.run("digest", last_attempt=True)
    assert listed(desk.content(result)) == ["First"]
    assert reason in result["model"]["note"]
    assert re.search(f"Written without the model: .*{reason}", desk.content(result))


def test_with_nothing_new_the_model_is_not_asked():
    assert Desk(ScriptedModel()).run("digest")["model"] == {"used": False}


@pytest.mark.parametrize("offset", [timedelta(days=60), timedelta(days=-60)])
def test_a_review_made_on_another_clock_is_in_the_next_digest_only(offset):
    desk = Desk()
    draft = desk.draft("One")
    for _ in range(3):
        desk.run("digest")
        desk.wait(days=2)
    desk.clock.time += offset
    desk.review(draft, 8)
    desk.clock.time -= offset
    assert [desk.run("digest")["reviewed"] for _ in range(2)] == [1, 0]


def test_a_preview_shows_what_a_clock_ahead_of_it_found():
    desk = Desk()
    desk.draft("One", age=timedelta(days=-60))
    assert desk.run("digest", dry_run=True)["found"] == 1


def test_one_that_is_triggered_gives_up_on_a_discovery_that_nothing_starts():
    world = World()
    world.call("POST", "/agents", {"id": "s", "goal": "g"})
    world.create("find", "daily", type="discovery", body={"agentId": "s"})
    world.create("a", "manual", type="digest", body={"agentId": "s"})
    world.call("POST", "/actions/a/trigger")
    statuses = []
    for _ in range(2):
        world.app.worker.wake(WakeUp(Caller().ref("a")))
        statuses.append(world.runs()[0]["status"])
        world.advance("10s")
    assert statuses == ["pending", "succeeded"]

"""A digest or a report counts any number of events, and holds only a few of them at once."""

import tracemalloc
from datetime import timedelta

import pytest

from rota.core.entities.agent import Draft, Feedback
from rota.core.entities.run import Run
from rota.handlers import activity, digest
from tests.support.documents import Desk


def busy_desk(count):
    """Each minute brought a draft, a review and a run that failed for a cause of its own."""
    desk = Desk()

    def each(make):
        now = desk.clock.now()
        return lambda *_: (make(n, now - timedelta(minutes=n)) for n in range(count))

    def item(n):
        return {"title": f"d{n}", "url": "", "summary": f"{n:2000}", "score": 10 * n / count}

    def draft(n, at):
        origin = {"agent_id": "scout", "action_id": "find", "run_id": "r", "type": "article"}
        return Draft(id=str(n), why="", created_at=at, **origin, **item(n))

    def run(n, at):
        result = {"draftIds": [], "errors": ["feed: down", f"feed {n}"], "page": f"{n:2000}"}
        basics = {"id": str(n), "action_id": "find", "trigger": "schedule", "status": "failed"}
        return Run(slot=at, finished_at=at, error=f"request {n}", result=result, **basics)

    desk.space.drafts, desk.space.runs = each(draft), each(run)
    desk.space.feedback = each(lambda n, at: Feedback(draft_id=str(n), note="", at=at, **item(n)))
    return desk


def peak_bytes(handler, count):
    desk = busy_desk(count)
    tracemalloc.start()
    try:
        result = desk.run(handler)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [result[key] for key in ("found", "reviewed", "runs", "failedRuns")] == [count] * 4
    return peak


@pytest.mark.parametrize("handler", ["digest", "report"])
def test_memory_is_flat_in_the_number_of_runs_drafts_and_reviews(handler, monkeypatch):
    monkeypatch.setattr(activity, "MAX_LISTED", 20)
    monkeypatch.setattr(digest, "MAX_REMEMBERED", 20)
    monkeypatch.setattr(activity, "MAX_SOURCE_ERRORS", 20)
    busy_desk(1).run(handler)
    assert peak_bytes(handler, 1500) < 1.2 * peak_bytes(handler, 150)


def test_the_best_are_listed_and_the_rest_are_counted(monkeypatch):
    monkeypatch.setattr(activity, "MAX_LISTED", 3)
    monkeypatch.setattr(activity, "MAX_SOURCE_ERRORS", 5)
    desk = busy_desk(100)
    result = desk.run("digest")
    lines = desk.content(result).splitlines()
    assert (result["accepted"], result["meanScore"]) == (50, 5.0)
    assert [line.split()[1] for line in lines if "(score" in line] == ["d99", "d98", "d97"]
    assert [line[:11] for line in lines if line.startswith("And ")] == ["And 97 more"] * 2
    assert {
        "- **find** failed 1 time, last on 4 Jan 2027 09:00 UTC: request 0",
        "- **find** failed 80 times, last on 4 Jan 2027 08:40 UTC: various other causes",
        "- feed: down (in 100 runs)",
        "- Various other errors (in 96 runs, but not the latest)",
    } <= set(lines)

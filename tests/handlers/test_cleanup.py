from datetime import timedelta

import pytest

from rota.handlers import cleanup
from tests.support.documents import Desk


def days(number):
    return timedelta(days=number)


def statuses(desk, agent_id="scout"):
    return {draft.title: draft.status for draft in desk.workspace(agent_id).drafts()}


def counts(result):
    return result["archived"], result["deletedDrafts"], result["deletedDocuments"]


@pytest.fixture
def desk():
    desk = Desk()
    desk.run("digest")
    desk.wait(days=365)
    desk.run("digest")
    desk.draft("stale", age=days(90), status="archived", url="https://example.com/stale")
    desk.draft("archived", age=days(89), status="archived")
    desk.draft("forgotten", age=days(200))
    desk.draft("old", age=days(30))
    desk.draft("young", age=days(30) - timedelta(seconds=1))
    desk.review(desk.draft("reviewed", age=days(300)), 1)
    return desk


def test_it_archives_and_prunes_but_keeps_reviews_and_marks(desk):
    result = desk.run("cleanup")
    assert (counts(result), result["more"]) == ((2, 1, 1), False)
    assert statuses(desk) == {
        "archived": "archived",
        "forgotten": "archived",
        "old": "archived",
        "young": "pending",
        "reviewed": "rejected",
    }
    assert len(list(desk.space.documents())) == len(list(desk.space.feedback())) == 1
    assert desk.space.seen(["https://example.com/stale"])
    assert counts(desk.run("cleanup")) == (0, 1, 0)


@pytest.mark.parametrize(("config", "job"), [({"dry_run": True}, {}), ({}, {"dry_run": True})])
def test_a_dry_run_counts_and_changes_nothing(desk, config, job):
    before = statuses(desk)
    assert counts(desk.run("cleanup", config, **job)) == (2, 1, 1)
    assert statuses(desk) == before
    assert counts(desk.run("cleanup")) == (2, 1, 1)


def test_a_step_can_be_left_out(desk):
    config = {"archive_after": None, "delete_documents_after": None}
    assert counts(desk.run("cleanup", config)) == (0, 1, 0)


def test_bounded_steps_get_past_any_number_of_kept_drafts(monkeypatch):
    monkeypatch.setattr(cleanup, "MAX_DRAFTS_READ", 4)
    desk = Desk()
    for _ in range(8):
        desk.review(desk.draft("kept", age=days(60)), 9)
    for _ in range(5):
        desk.draft("old", age=days(40))
    steps = [desk.run("cleanup", {"max_items": 2}) for _ in range(5)]
    assert [step["archived"] for step in steps] == [0, 0, 2, 2, 1]
    assert [step["more"] for step in steps] == [True, True, True, True, False]


def test_documents_go_in_bounded_steps_too():
    desk = Desk()
    for _ in range(3):
        desk.run("digest")
    desk.wait(days=400)
    assert [desk.run("cleanup", {"max_items": 2})["deletedDocuments"] for _ in "abc"] == [2, 1, 0]


def test_a_review_that_lands_during_the_sweep_wins(monkeypatch):
    desk = Desk()
    draft, archive = desk.draft("old", age=days(40)), desk.space.archive_draft
    monkeypatch.setattr(
        desk.space, "archive_draft", lambda draft_id: desk.review(draft, 9) or archive(draft_id)
    )
    assert desk.run("cleanup")["archived"] == 0
    assert statuses(desk) == {"old": "accepted"}


def test_it_covers_its_own_agent_or_else_all():
    desk = Desk()
    desk.agents += ["scout", "other"]
    for agent_id in desk.agents:
        desk.draft("old", age=days(40), agent_id=agent_id)
    desk.run("cleanup")
    assert statuses(desk, "other") == {"old": "pending"}
    assert desk.run("cleanup", agent=None)["agents"] == 2
    assert statuses(desk, "other") == {"old": "archived"}


def test_runs_that_are_short_of_time_take_the_agents_in_turn(monkeypatch):
    desk = Desk()
    desk.agents += ["a", "b"]
    for agent_id in desk.agents:
        for _ in range(3):
            desk.draft("old", age=days(40), agent_id=agent_id)
        monkeypatch.setattr(
            desk.workspace(agent_id), "archive_draft", lambda _: desk.wait(minutes=5) or True
        )
    cleaned = []
    for _ in range(2):
        assert desk.run("cleanup", agent=None)["more"]
        cleaned.append([name for name in "ab" if desk.workspace(name).note("cleanup:cleanup")])
    assert cleaned == [["a"], ["a", "b"]]

"""A deploy overtakes the release's workers. They change nothing newer, and no slot is repeated."""

import pytest

from rota import handler
from tests.upgrade.release import Refused


@handler("two-steps")
def two_steps(ctx):
    return [ctx.step("work", lambda n: f"new {n}", n) for n in (1, 2, 3)]


def test_an_attempt_that_was_under_way_is_tried_again_from_its_steps(both):
    old, new = both
    old.create("a", "daily at 9:00", type="two-steps")
    held = old.claim()
    new.call("PATCH", "/actions/a", {"title": "Written in the new format"})
    with pytest.raises(Refused, match="upgrade Rota"):
        old.finish(held)
    new.run_for("6m")

    [run] = new.runs()
    assert (run["attempts"], run["result"]) == (2, ["old 1", "old 2", "new 3"])


def test_the_release_starts_no_slot_once_this_one_has_written_the_action(both):
    old, new = both
    old.create()
    old.finish(old.claim())
    new.tick(after="1m")
    new.advance("1m")
    with pytest.raises(Refused, match="upgrade Rota"):
        old.claim()
    new.tick()

    assert new.history() == [f"09:0{minute} succeeded" for minute in range(3)]
    assert (len(old.jobs()), len(new.runner.jobs)) == (1, 2)

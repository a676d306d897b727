import pytest

from rota.core.plan.pools import next_user, rank


@pytest.mark.parametrize(
    ("under_way", "weights", "chosen"),
    [
        ({}, {}, "a"),
        ({"a": 1}, {"a": 100}, "b"),
        ({"a": 2, "b": 1}, {}, "b"),
        ({"a": 2, "b": 1}, {"a": 3}, "a"),
        ({"a": 2, "b": 1}, {"a": 2}, "a"),
    ],
)
def test_the_user_with_fewest_runs_for_their_weight_goes_next(under_way, weights, chosen):
    assert next_user(["a", "b"], under_way, weights) == chosen


def test_priorities_are_ranked_around_none():
    order = ["critical", "urgent", "high", None, "low"]
    assert [rank(each) for each in order] == sorted({rank(each) for each in order})
    assert rank("normal") == rank("medium") == rank(None)

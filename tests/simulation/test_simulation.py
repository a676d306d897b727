from collections import Counter
from itertools import count, islice
from pathlib import Path

import pytest

from tests.simulation import punctuality
from tests.simulation.arriving import simulate_arriving
from tests.simulation.bursting import simulate_bursting
from tests.simulation.families import simulate_families
from tests.simulation.metering import simulate_metering
from tests.simulation.rules import all_rules, catch
from tests.simulation.sharing import simulate_sharing
from tests.simulation.spending import simulate_asking, simulate_spending
from tests.simulation.world import is_calm, is_durable, simulate

MANUAL = Path(__file__).parents[2] / "docs" / "explanation" / "testing.md"
RULES = all_rules()


@pytest.mark.parametrize("seed", [1, 2])
def test_the_promises_hold(seed):
    result = simulate(seed)

    assert result.violation is None
    assert result.counts["attempts"] > 300
    assert bool(result.faults["killed"]) != is_calm(seed)


def test_the_promises_hold_inside_runs():
    results = [simulate(seed) for seed in islice(filter(is_durable, count(8)), 2)]
    counts = sum((each.counts for each in results), Counter())

    assert [each.violation for each in results] == [None] * 2
    assert all(counts[each] > 5 for each in ("saved steps", "signals", "answers", "reruns"))
    for seen in ("survived failures replayed", "failures that ended attempts", "attempts earned"):
        assert counts[seen] > 0


def test_the_promises_of_budgets_hold():
    results = [simulate_spending(seed) for seed in range(5)]

    assert [each.violation for each in results] == [None] * 5
    for seen in ("model calls", "waits for room", "refused calls", "paying runs succeeded"):
        assert sum(each.counts[seen] for each in results) > 10


def test_the_promises_of_the_meter_hold():
    results = [simulate_metering(seed) for seed in range(3)]

    assert [each.violation for each in results] == [None] * 3
    for seen in ("model calls", "replayed calls", "refusals ignored", "paying runs succeeded"):
        assert sum(each.counts[seen] for each in results) > 5


def test_a_budget_is_still_a_ceiling_where_runs_ask_for_more_or_wait():
    results = [simulate_asking(seed) for seed in range(2)]

    assert [each.violation for each in results] == [None] * 2
    for seen in ("questions", "yeses", "waits for tomorrow"):
        assert sum(each.counts[seen] for each in results) > 2


def test_the_promises_of_pools_and_quotas_hold():
    results = [simulate_sharing(seed) for seed in (0, 1, 3)]

    assert [each.violation for each in results] == [None] * 3
    for seen in ("places given", "waits in line", "starts under a rate", "runs over quota"):
        assert sum(each.counts[seen] for each in results) > 5


def test_the_promises_of_child_runs_hold():
    results = [simulate_families(seed) for seed in range(2)]

    assert [each.violation for each in results] == [None] * 2
    for seen in ("children started", "refused calls", "parents succeeded"):
        assert sum(each.counts[seen] for each in results) > 5


def test_the_promises_of_events_hold():
    results = [simulate_arriving(seed) for seed in range(2)]

    assert [each.violation for each in results] == [None] * 2
    for seen in ("events accepted", "events repeated", "event runs skipped"):
        assert sum(each.counts[seen] for each in results) > 2


def test_the_promises_of_a_burst_hold():
    results = [simulate_bursting(seed) for seed in range(3)]

    assert [each.violation for each in results] == [None] * 3
    for seen in ("claims planned", "outcomes folded", "outcomes recovered"):
        assert sum(each.counts[seen] for each in results) > 5


def test_a_seed_replays_exactly():
    first, second = (catch("rerun-copies-steps") for _ in range(2))

    assert (first.trace, first.counts, first.faults) == (second.trace, second.counts, second.faults)


@pytest.mark.parametrize("name", RULES)
def test_a_broken_rule_is_caught_by_the_check_that_it_names(name):
    assert catch(name)


def test_the_manual_counts_the_broken_rules():
    assert f"{len(RULES)} rules of the protocol" in MANUAL.read_text()


def test_runs_are_punctual_only_with_enough_workers_that_are_warm():
    workers = punctuality.default_concurrency()
    default, scarce, cold = (
        punctuality.measure(*stack, schedules=300, hours=1)
        for stack in ((workers, True), (2, True), (workers, False))
    )

    assert default.on_time_share > 0.99
    assert default.cold_share < cold.cold_share / 5
    # The half of the runs that outlast their first lease send a second.
    assert 1 <= default.messages_per_run < 1.8
    assert scarce.on_time_share < 0.9
    assert cold.on_time_share < 0.99

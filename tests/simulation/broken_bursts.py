"""The rules of a burst, each with a patch that breaks it."""

from unittest.mock import patch

from rota.core.entities.run import Outcome
from rota.engine import worker
from rota.engine.ready import PlannedStart
from rota.storage.records import Records
from tests.simulation.bursting import FINISHED, OBEYED, TRUE_TIMES, simulate_bursting
from tests.simulation.rules import around, breaks


@breaks(FINISHED, world=simulate_bursting)
def recovery_finds_a_saved_outcome():
    def value(real, records, key, kind):
        return None if kind is Outcome else real(records, key, kind)

    return [around(Records, "value", value)]


@breaks(OBEYED, world=simulate_bursting)
def planned_claim_reads_its_grant_again():
    return [patch.object(PlannedStart, "stands_on", lambda start, items: True)]


@breaks(TRUE_TIMES, world=simulate_bursting)
def planned_claim_takes_its_true_time():
    return [patch.object(worker, "started_later", lambda plan, now: plan)]

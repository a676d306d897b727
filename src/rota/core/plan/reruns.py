"""Which of an ended run's steps its rerun begins with."""

from collections.abc import Mapping
from datetime import datetime

from rota.core.copying import replace
from rota.core.entities.memory import standing_alone
from rota.core.entities.step import Step, ancestors_of
from rota.core.errors import Invalid, choices


def steps_to_keep(
    steps: Mapping[str, Step], start: str | None, failed_step: str | None, ended_at: datetime
) -> dict[str, Step]:
    """All but the waits that timed out or never ended, and the steps from `start` on.

    A step is done again if anything inside it is, or that would never be reached.
    """
    waits = {path: step for path, step in steps.items() if step.kind != "step"}
    again = {path for path, s in waits.items() if s.timed_out or not s.has_finished(ended_at)}
    named = {path: step.order for path, step in steps.items() if step.name == start}
    if named:
        first = min(named.values())
        again |= {path for path, step in steps.items() if step.order >= first}
        again |= {path for path in steps if not named.keys().isdisjoint(ancestors_of(path))}
    elif start not in (None, failed_step):
        known = {step.name for step in steps.values()} | set(filter(None, [failed_step]))
        raise Invalid.at("from", f"the run has no step {start!r}; {choices(start or '', known)}")
    again |= {ancestor for path in again for ancestor in ancestors_of(path)}
    kept = {path: step for path, step in steps.items() if path not in again}
    # A wait that is dropped can no longer show which steps had finished before it.
    dropped = (step for path, step in waits.items() if path in again and not step.crowded)
    last_wait = max((step.order for step in dropped), default=0)
    return {
        path: replace(
            step,
            # An answer is kept, but the question remains the old run's.
            approval=None,
            settled=step.settled or step.order < last_wait,
            progress_of=None,
            memory=step.memory and standing_alone(path, steps, kept),
        )
        for path, step in kept.items()
    }

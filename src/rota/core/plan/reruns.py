"""Which of an ended run's steps its rerun begins with."""

from collections.abc import Mapping
from datetime import datetime

from rota.core.copying import replace
from rota.core.entities.step import Step, ancestors_of
from rota.core.errors import Invalid, choices


def steps_to_keep(
    steps: Mapping[str, Step], start: str | None, failed_step: str | None, ended_at: datetime
) -> dict[str, Step]:
    """All but the waits that timed out or never ended, and the steps from `start` on.

    A step is done again if anything inside it is, or that would never be reached.
    """
    again = {
        path for path, step in steps.items() if step.timed_out or not step.has_finished(ended_at)
    }
    named = {path: step.order for path, step in steps.items() if step.name == start}
    if named:
        first = min(named.values())
        again |= {path for path, step in steps.items() if step.order >= first}
        again |= {path for path in steps if not named.keys().isdisjoint(ancestors_of(path))}
    elif start not in (None, failed_step):
        known = {step.name for step in steps.values()} | set(filter(None, [failed_step]))
        raise Invalid.at("from", f"the run has no step {start!r}; {choices(start or '', known)}")
    again |= {ancestor for path in again for ancestor in ancestors_of(path)}
    # An answer is kept, but the question remains the old run's.
    return {path: replace(step, approval=None) for path, step in steps.items() if path not in again}

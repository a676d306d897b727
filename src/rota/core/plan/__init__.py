"""Every change to an action, as a pure function from its state and the time to a `Plan`.

Each first decides the slots that are already due, under the state that it was given. Only
`wake` starts a run.
"""

from rota.core.plan.attempts import finish, renew
from rota.core.plan.controls import (
    cancel_backfill,
    cancel_run,
    create,
    delete,
    edit,
    end_wait,
    is_backfilling,
    pause,
    refuse_waiting,
    resume,
    run_later,
    start_backfill,
    time_to_run_again,
    trigger,
)
from rota.core.plan.notices import notice_sent
from rota.core.plan.planner import Plan, active_row, live_rows
from rota.core.plan.slots import as_of
from rota.core.plan.starts import Facts, claimed_at, wake

__all__ = [
    "Facts",
    "Plan",
    "active_row",
    "as_of",
    "cancel_backfill",
    "cancel_run",
    "claimed_at",
    "create",
    "delete",
    "edit",
    "end_wait",
    "finish",
    "is_backfilling",
    "live_rows",
    "notice_sent",
    "pause",
    "refuse_waiting",
    "renew",
    "resume",
    "run_later",
    "start_backfill",
    "time_to_run_again",
    "trigger",
    "wake",
]

"""Child runs: a run's tally of each batch of them, and the lanes that run them.

A lane is an unlisted action, as a teardown is, whose one active run is a child. So a child is
woken, leased, retried and queued in a pool as any run is. An idle lane takes its batch's next
child, and one that finds none reports to the parent. No other commit touches the parent.
"""

from datetime import datetime

from rota.core.entities.action import Action, Lane, LiveRun
from rota.core.entities.definition import Definition, Expectations
from rota.core.entities.run import Children, Job, Run
from rota.core.entities.step import Fanout
from rota.core.ids import UNLISTED
from rota.core.plan.attempts import ready, request_stop, settle
from rota.core.plan.planner import Plan, Planner, with_room
from rota.core.values import replace

ORPHANED = "its parent was stopped, or ended first"


def new_lane(
    parent: Action, job: Job, fanout: Fanout, batch: str, number: int, now: datetime
) -> Action:
    """`parent` holds the job's run. Of its definition, a child gets only what is named here."""
    inherited = parent.definition
    news_within = inherited.expect and inherited.expect.news_within
    definition = Definition(
        handler=fanout.handler,
        config=fanout.config,
        schedule=inherited.schedule,
        agent_id=inherited.agent_id,
        title=inherited.title,
        priority=inherited.priority,
        pool=fanout.pool or inherited.pool,
        notify=inherited.notify,
        expect=Expectations(news_within=news_within) if news_within else None,
    )
    lane = Lane(
        parent=parent.id,
        batch=batch,
        next_index=number,
        stride=fanout.concurrency,
        ends_by=job.ends_by,
    )
    return Action(
        user=job.user,
        id=f"{job.action_id}{UNLISTED}{batch}.{number}",
        lane=lane,
        incarnation=parent.incarnation,
        definition=definition,
        origin=parent.origin,
        named_grant=parent.named_grant,
        depth=job.depth,
        created_at=now,
        anchor=now,
        news_at=parent.news_at,
        last_success=job.previous_run_id,
        wake_at=now,
    )


def with_child(action: Action, lane: Lane, queued: Run, index: int, now: datetime) -> Action:
    """Lanes step through a batch side by side, so that they seldom want the same child."""
    child = LiveRun(
        id=queued.id,
        slot=queued.slot,
        trigger="child",
        input=queued.input,
        depth=action.depth,
        until=now,
        rerun_of=queued.rerun_of,
        # An import has queued it again, so it goes on from its steps, as after a wait.
        ends_by=lane.ends_by if queued.status == "running" else None,
    )
    return replace(action, active=(child,), lane=replace(lane, next_index=index + lane.stride))


def stop_child(action: Action, reason: str, now: datetime) -> Planner:
    planner = settle(action, now)
    for child in planner.action.active:
        request_stop(planner, child, reason)
    return planner


def stop_lane(action: Action, now: datetime) -> Plan:
    """Stop its child, if it has one. Without one, the lane is spent and only has to report."""
    planner = stop_child(action, ORPHANED, now)
    if (lane := planner.action.lane) and not planner.action.active:
        planner.action = replace(planner.action, lane=replace(lane, is_spent=True))
    return planner.plan()


def wanted_batches(action: Action | None) -> set[str]:
    """Those whose children are to go on."""
    return {
        batch
        for run in (action.active if action else ())
        for batch, tally in run.batches.items()
        if tally and not (tally.have_ended or run.stop_requested_at)
    }


def closed(run: LiveRun, batch: str) -> LiveRun:
    """Once its step has finished, it is only counted, so that the action's item does not grow."""
    others = {name: tally for name, tally in run.batches.items() if name != batch}
    children = run.children + (run.batches.get(batch) or Children())
    return replace(run, batches=others, children=children)


def report(action: Action, run: LiveRun, spent: Action, lane: Lane, now: datetime) -> Plan:
    """Hand a spent lane's counts, news and notices to a run above it. The last wakes the parent."""
    news_at = action.news_at and max(action.news_at, spent.news_at or action.news_at)
    action = replace(action, news_at=news_at, notices=with_room(*action.notices, *spent.notices))
    run = replace(run, usage=run.usage + lane.usage)
    if tally := run.batches.get(lane.batch):
        run = replace(run, batches=run.batches | {lane.batch: (tally := tally + lane.ended)})
        if tally.have_ended and run.waiting_for and not run.in_line_since:
            run = ready(run, now)
    return with_run(action, run, now)


def without_lanes(action: Action, now: datetime) -> Action:
    """For an import, which brings no lanes: each parent goes on, to count and start them again."""
    for run in action.active:
        if run.batches:
            run = replace(run, batches=dict.fromkeys(run.batches))
            action = with_run(action, run if run.token else ready(run, now), now).action
    return action


def with_run(action: Action, run: LiveRun, now: datetime) -> Plan:
    planner = Planner(action, now)
    planner.replace_run(run)
    return planner.plan()

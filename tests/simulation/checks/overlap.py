"""The overlap policies, as the manual states them."""

from datetime import timedelta

from tests.simulation.checks.step import require

CHECK = "overlap policy"
_AT_ONCE = 10
_WAITING = 100
_END_AFTER_STOP = timedelta(seconds=15)


def claim_ends(run):
    stop = run.stop_requested_at
    return min(run.until, stop + _END_AFTER_STOP) if stop else run.until


def skips_until(action):
    """Under `skip`, the time before which each slot that falls due meets an active run."""
    if action.schedule.overlap_policy != "skip" or not action.active or _requested(action):
        return None
    # Past any of these a worker is overdue, and the catch-up policy has its say.
    return min([*map(claim_ends, action.active), *(each.due_at for each in action.notices)])


def check(step):
    before, after = step.before, step.after
    policy = before.schedule.overlap_policy
    for run in step.first_attempts:
        room = len(after.active) <= (_AT_ONCE if policy == "allow" else 1)
        require(room, CHECK, "{} started beside others under {}", run.id, policy)
        if run.trigger == "backfill" or run.catching_up:
            require(len(_requested(after)) == 1, CHECK, "{} did not wait its turn", run.id)
        elif run.trigger == "schedule":
            # A rerun's slot is not when it came, nor is that of a trigger that stalled on its way.
            first = after.triggered[:1]
            older = [*after.waiting, *(each.slot for each in first if not each.rerun_of)]
            in_order = all(slot >= run.slot for slot in older)
            require(in_order, CHECK, "{} jumped the queue", run.id)
    for row in step.rows:
        if row.status == "terminated":
            fair = policy == "terminate" and step.first_attempts and not _requested(before)
            require(fair, CHECK, "{} was terminated for nothing", row.id)
        if row.reason == "overlap":
            require(_was_blocked(step, policy), CHECK, "{} met nothing under {}", row.id, policy)
    if after and len(after.waiting) > len(before.waiting):
        most = _WAITING if _requested(before) else _most_waiting(policy, step)
        require(len(after.waiting) <= most, CHECK, "too many slots wait under {}", policy)
    if policy == "cancel" and step.actor.role == "worker" and not step.actor.outcome:
        _check_cancel(step)


def _check_cancel(step):
    """A wake-up that finds a slot waiting behind a scheduled run asks that run to stop."""
    after = step.after
    # One that spent its turn on another run leaves the action due, for the next.
    is_wake_up = step.actor.commits == 1 and not (after.wake_at and after.wake_at <= step.at)
    if is_wake_up and after.waiting and not (step.started or step.rows or _requested(after)):
        asked = all(run.stop_requested_at for run in after.active)
        require(asked, CHECK, "a slot waits behind a run that nobody stops")


def _was_blocked(step, policy):
    before = step.before
    waiting = len(step.after.waiting) if step.after else _WAITING
    if policy in ("allow", "buffer_all"):
        ended = sum(row.count for row in step.rows if row.reason != "overlap")
        taken = len(before.active) + len(step.started) + waiting + ended
        return taken >= (_AT_ONCE if policy == "allow" else _WAITING)
    # A pause can cut overdue slots into groups, of which a later meets an earlier.
    return before.active or before.waiting or before.pauses


def _most_waiting(policy, step):
    going_on = len(step.active) > len(step.first_attempts)
    return {"allow": _AT_ONCE, "buffer_all": _WAITING, "buffer": 2 - going_on}.get(policy, 1)


def _requested(action):
    return [run for run in action.active if run.trigger != "schedule" or run.catching_up]

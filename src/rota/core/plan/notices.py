"""What the owner hears of: questions and their timeouts, silence and lasting trouble.

Notices wait in their action's outbox. They go out in order, and each is claimed like an attempt.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rota.core.entities.access import Refusal, masked_sentence
from rota.core.entities.action import NEVER, Action, LiveRun, Notice, OpenQuestion
from rota.core.entities.agent import Agent, Channel
from rota.core.entities.run import Wait
from rota.core.entities.step import Approval, Step
from rota.core.plan.planner import DAY, WEEK, Planner, after
from rota.core.values import replace
from rota.timing import format_duration, format_time

# A run's further questions are told as these are answered.
MAX_QUESTIONS_TOLD = 10
DAILY_REMINDERS = 3
TIMED_OUT = "got no answer in time"

# They span more than a day. After the first few, the operator's alarm is raised.
MAX_TRIES, FIRST_TRIES = 40, 5
# Longer than sending to every channel can take, so it serves as both lease and back-off.
_BETWEEN_TRIES = timedelta(minutes=2)


def tell_of_questions(
    planner: Planner, run: LiveRun, waits: Sequence[Wait], *, are_all: bool
) -> LiveRun:
    """Tell of the approvals that are new. A handler that goes on may not have met them all."""
    now, ends_by = planner.now, planner.action.ends_by(run)
    shown = (wait.shown for wait in sorted(waits, key=lambda wait: wait.order))
    asked = {each.approval_id: each.until or ends_by for each in shown if each.approval_id}
    known = {each.id: each for each in run.questions if each.id in asked or not are_all}
    untold = [
        OpenQuestion(id=name, until=until, remind_at=_first_reminder(until, ends_by, now))
        for name, until in asked.items()
        if name not in known
    ]
    if new := untold[: MAX_QUESTIONS_TOLD - len(known)]:
        more = len(untold) - len(new)
        _tell(planner, run, new, "needs approval", "waits for an answer", more=more)
    return replace(run, questions=(*known.values(), *new))


def _first_reminder(until: datetime, ends_by: datetime, now: datetime) -> datetime:
    halfway = now + (min(until, ends_by) - now) / 2
    return halfway if until < ends_by else min(halfway, after(now, DAY))


def follow_up_questions(planner: Planner) -> None:
    """Remind the owner of those that are still open, and tell of those that have timed out."""
    now = planner.now
    for run in (each for each in planner.action.active if each.questions):
        ends_by = planner.action.ends_by(run)
        late = [each for each in run.questions if min(each.until, ends_by) <= now]
        due = [each for each in run.questions if each.remind_at <= now and each not in late]
        if late:
            _tell(planner, run, late, TIMED_OUT, TIMED_OUT)
        if due:
            _tell(planner, run, due, "needs approval", "still waits for an answer", reminder=True)
        if late or due:
            left = (each for each in run.questions if each not in late)
            questions = (_reminded(each, ends_by, now) if each in due else each for each in left)
            planner.replace_run(replace(run, questions=tuple(questions)))


def _reminded(question: OpenQuestion, ends_by: datetime, now: datetime) -> OpenQuestion:
    """One with a timeout of its own gets a single reminder."""
    reminders = question.reminders + 1
    again = after(now, DAY if reminders < DAILY_REMINDERS else WEEK)
    remind_at = NEVER if question.until < ends_by else again
    return replace(question, remind_at=remind_at, reminders=reminders)


def _tell(
    planner: Planner, run: LiveRun, about: list[OpenQuestion], headline: str, text: str, **data: int
) -> None:
    ids = [each.id for each in about]
    given = {key: value for key, value in data.items() if value}
    planner.notify(text, headline=headline, data={"runId": run.id, "approvalIds": ids, **given})


def still_to_tell(action: Action, notice: Notice, steps: Iterable[Step]) -> list[Approval]:
    """The approvals of which a notice is still true. An answer may have crossed it."""
    if notice.headline == TIMED_OUT:
        unanswered = (step for step in steps if step.timed_out or not step.finished_at)
        # A question about a day's budget ends with the day, and its run then goes on.
        return [s.approval for s in unanswered if s.approval and not (s.top_up and s.until)]
    is_open = {each.id for run in action.active for each in run.questions}
    return [step.approval for step in steps if step.approval and step.approval.id in is_open]


def note_news(planner: Planner, at: datetime | None) -> None:
    if at and (known := planner.action.news_at):
        planner.action = replace(planner.action, news_at=max(known, at))


def note_success(planner: Planner, run: LiveRun) -> None:
    action = planner.action
    until = action.health == "missing_slots" and action.trouble and action.trouble.recurs_until
    if until and (run.started_at or run.slot) < until:
        return
    if action.quiet_at <= planner.now:
        _go_quiet(planner)
    else:
        planner.set_health("ok", "is running successfully again")


def review_health(planner: Planner, refusal: Refusal | None) -> None:
    """With no run to show it, the action may have gone quiet, or still be in trouble."""
    action, now = planner.action, planner.now
    if action.review_at(now) > now:
        return
    if refusal and refusal.reason == "agent_inactive":
        # Its owner has paused the agent, so expects no news and wants no reminder.
        trouble = action.trouble and replace(action.trouble, tell_again_at=after(now, DAY))
        news_at = now if action.health == "ok" else action.news_at
        planner.action = replace(action, trouble=trouble, news_at=news_at)
    elif action.health == "no_grant" and refusal is None:
        planner.set_health("ok", "has a grant again")
    elif action.health == "ok":
        _go_quiet(planner)
    else:
        planner.tell_again()


def _go_quiet(planner: Planner) -> None:
    since = planner.action.news_at or planner.action.created_at
    allowed = format_duration(planner.action.quiet_at - since)
    text = f"has delivered or drafted nothing since {format_time(since)}, which is over {allowed}"
    planner.set_health("quiet", text, since)


def private_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Those that may be sent errors, questions and links."""
    return action.definition.notify or (agent.notify if agent else ())


def owners_channels(action: Action, agent: Agent | None) -> Sequence[Channel]:
    """Where the action's notices go."""
    return private_channels(action, agent) or (agent.deliver if agent else ())


def claim_notice(planner: Planner, agent: Agent | None) -> Notice | None:
    action = planner.action
    if action.notices and not owners_channels(action, agent):
        planner.action = replace(action, notices=())
    if (notice := planner.action.next_notice) is None or notice.due_at > planner.now:
        return None
    # The deletion of a user waits for their teardowns.
    if (tries := notice.tries + 1) > (FIRST_TRIES if action.tears_down else MAX_TRIES):
        replace_notice(planner, notice, None)
        return None
    claimed = replace(notice, tries=tries, due_at=planner.now + _BETWEEN_TRIES * tries)
    replace_notice(planner, notice, claimed)
    return replace(claimed, text=masked_sentence(notice.text, action.user))


def replace_notice(planner: Planner, old: Notice, new: Notice | None) -> None:
    if new != old:
        notices = (new if each is old else each for each in planner.action.notices)
        planner.action = replace(planner.action, notices=tuple(filter(None, notices)))

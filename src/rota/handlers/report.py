"""The `report` handler: an agent's progress toward its goal, beside the period before."""

from datetime import datetime, timedelta
from typing import Annotated

from rota.core.entities.agent import ACCEPTING_SCORE
from rota.core.payloads import JsonObject
from rota.core.spending import Spending, month_needs
from rota.core.text import counted, format_dollars
from rota.core.values import STORED, Duration, Model, Time, between
from rota.delivery import markdown
from rota.handlers import activity, documents
from rota.handlers.activity import Activity, Comment, Prose, moment, plain
from rota.handlers.documents import DocumentConfig, Writing
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

MAX_ACCEPTED_LISTED = 10
MAX_PROSE_CHARACTERS = 1500
# Scheduled reports start a little sooner or later each time; by up to this much of a period.
DRIFT = 0.02

_ROWS = {
    "found": "Drafts found",
    "reviewed": "Reviewed",
    "accepted": "Accepted",
    "rejected": "Rejected",
    "meanScore": "Mean review score",
    "runs": "Runs",
    "failedRuns": "Failed runs",
    "tokens": "Model tokens",
}

Length = Annotated[Duration, between(timedelta(minutes=1), timedelta(days=366))]


class ReportConfig(DocumentConfig):
    period: Length = timedelta(days=7)


class Assessment(Comment):
    question = (
        "In up to four sentences, assess the agent's progress toward its goal beside the previous "
        "period, and name one thing to change. Repeat no numbers and give no links. "
        'Shape: {"assessment": "..."}'
    )

    assessment: Prose

    def as_markdown(self) -> str:
        return plain(self.assessment, MAX_PROSE_CHARACTERS)


class Period(Model):
    start: Time
    end: Time


def _periods(end: datetime, length: timedelta, last: Period | None) -> tuple[Period, Period]:
    """This period and the one before, which is the last report's if that ended about then.

    Otherwise a discovery that runs beside each report could be counted in two of them, or none.
    """
    start, slack = end - length, length * DRIFT
    if last and abs(last.end - start) <= slack and abs(last.end - last.start - length) <= slack:
        return Period(start=last.end, end=end), last
    return Period(start=start, end=end), Period(start=start - length, end=start)


@handler("report", needs_agent=True, previews=True)
def report(ctx: Context, runtime: Runtime, config: ReportConfig) -> JsonObject:
    return documents.write_once(_write, ctx, runtime, config)


def _write(ctx: Context, runtime: Runtime, config: ReportConfig) -> Writing:
    if runtime.job.trigger == "backfill":
        end = ctx.slot
    else:
        activity.wait_for_discovery(ctx, runtime)
        end = ctx.now()
    note = f"report:{ctx.action_id}"
    last = runtime.workspace.note(note)
    period, before = _periods(end, config.period, Period.read(last) if last else None)
    latest, earlier = Activity(), Activity()
    for event in activity.events(runtime.workspace, before.start, period.end):
        (latest if activity.time_of(event) > period.start else earlier).add(event)
    numbers, previous = latest.numbers(), earlier.numbers()
    data = {"thisPeriod": numbers, "previousPeriod": previous, **latest.sample()}
    has_work = any(each.found or each.reviewed for each in (latest, earlier))
    assessment, model = activity.comment(ctx, runtime, Assessment, data if has_work else None)
    if runtime.job.trigger == "schedule" and not ctx.dry_run:
        runtime.workspace.save_note(note, period.model_dump(mode="json", context=STORED))
    title, goal = documents.dated_title(runtime, config, "report", end), runtime.agent.goal.strip()
    content = markdown.joined(
        f"# {markdown.text(title)}",
        f"**Goal:** {plain(goal, MAX_PROSE_CHARACTERS)}" if goal else "",
        f"From {moment(runtime, period.start)} to {moment(runtime, period.end)}.",
        _table(numbers, previous),
        _spending(runtime, latest.spending, end) if latest.usage.usd else "",
        assessment,
        _best_accepted(latest),
        *latest.trouble(runtime),
    )
    document = documents.new_document(runtime, title, content, period.start, period.end)
    return Writing(document=document, result={**numbers, "previous": previous, "model": model})


def _table(numbers: JsonObject, previous: JsonObject) -> str:
    rows = [
        f"| {label} | {_cell(numbers[key])} | {_cell(previous[key])} "
        f"| {_change(numbers[key], previous[key])} |"
        for key, label in _ROWS.items()
    ]
    # A model with no known price costs an unknown amount, which $0.00 would misstate.
    if numbers["usd"] or previous["usd"]:
        rows.append(_cost_row(numbers["usd"], previous["usd"]))
    return "\n".join(["| Measure | This period | Previous | Change |", "|---|---|---|---|", *rows])


def _cost_row(now: float, before: float) -> str:
    sign = "+" if now > before else "-" if now < before else ""
    change = sign + format_dollars(abs(now - before))
    return f"| Model cost | {format_dollars(now)} | {format_dollars(before)} | {change} |"


def _spending(runtime: Runtime, spending: Spending, end: datetime) -> str:
    month = Spending(runtime.workspace.runs(month_needs(end), end)).month(runtime.agent, end.date())
    budget = "" if month.budget is None else f", with a budget of {month.words(month.budget)}"
    heading = f"{month.words(month.spent)}, and heading for {month.words(month.projected)}"
    lines = [f"This month: {heading}{budget}"] + [
        f"{by.title()} **{markdown.text(each.name)}**: {format_dollars(each.usage.usd)} in "
        f"{counted(each.usage.model_calls, 'call')}"
        for by in ("action", "model")
        for each in spending.by(by, end.date())
    ]
    return markdown.section("Where the money went", lines)


def _cell(number: float | None) -> str:
    return "n/a" if number is None else f"{number:,}"


def _change(now: float | None, before: float | None) -> str:
    if now is None or before is None:
        return "n/a"
    return "0" if now == before else f"{round(now - before, 1):+,}"


def _best_accepted(latest: Activity) -> str:
    reviews = latest.best_reviews.in_order()[:MAX_ACCEPTED_LISTED]
    best = [activity.review_line(each) for each in reviews if each.score >= ACCEPTING_SCORE]
    return markdown.section("Best accepted", best, total=latest.accepted)

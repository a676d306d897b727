"""What an agent did in a period, and the numbers and lists made of it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import chain, takewhile

from rota.core.entities.draft import ACCEPTING_SCORE, Draft, Feedback
from rota.core.entities.run import FAILURES, Run, Usage
from rota.core.payloads import JsonObject
from rota.delivery import markdown
from rota.handlers.writing.document import plain
from rota.handlers.writing.highest import Highest
from rota.handlers.writing.trouble import BrokenSources, FailedRuns
from rota.ports.workspace import Workspace
from rota.sdk.context import Context

LONGEST_WAIT = timedelta(minutes=5)
# `trigger --wait` with no server runs its own action alone, so what is due may never start.
TRIGGERS_WAIT_FOR_A_START = timedelta(seconds=5)
SHORTEST_GAP, LONGEST_GAP = timedelta(seconds=0.25), timedelta(seconds=5)
MAX_TITLE_CHARACTERS = 200
MAX_LISTED = 1000
MAX_WORST_REVIEWS = 4

Event = Draft | Feedback | Run


def wait_for_discovery(ctx: Context) -> None:
    """Give a discovery that is due at the same moment the time to save its drafts."""
    began = ctx.job.started_at

    def is_done() -> bool | None:
        or_due = ctx.job.trigger == "schedule" or ctx.now() - began < TRIGGERS_WAIT_FOR_A_START
        return None if ctx.workspace.is_discovering(or_due=or_due) else True

    try:
        ctx.poll(
            "discovery",
            is_done,
            lambda: min(max(SHORTEST_GAP, (ctx.now() - began) / 4), LONGEST_GAP),
            LONGEST_WAIT,
        )
    except TimeoutError:
        ctx.log("A discovery is still under way; going on without its drafts.")


def time_of(event: Event) -> datetime:
    if isinstance(event, Draft):
        return event.created_at
    if isinstance(event, Feedback):
        return event.at
    return event.finished_at or event.slot


def events(workspace: Workspace, since: datetime, until: datetime) -> Iterator[Event]:
    """All in `since < t <= until`, but for previews and slots that did not run."""
    reviews = takewhile(lambda review: review.at > since, workspace.feedback())
    runs = (
        run for run in workspace.runs(since, until) if run.status != "skipped" and not run.dry_run
    )
    found: Iterator[Event] = chain(workspace.drafts(since), reviews, runs)
    return (event for event in found if since < time_of(event) <= until)


class Activity:
    """Totals of any number of events, and only as many of them as a document can list."""

    def __init__(self) -> None:
        self.found = self.reviewed = self.accepted = self.runs = 0
        self.usage = Usage()
        self.best_drafts = Highest[Draft](MAX_LISTED, lambda draft: (draft.score, draft.id))
        self.best_reviews = Highest[Feedback](MAX_LISTED, lambda review: (review.score, review.at))
        self.worst_reviews = Highest[Feedback](
            MAX_WORST_REVIEWS, lambda review: (-review.score, -review.at.timestamp())
        )
        self.failed_runs = FailedRuns()
        self.broken_sources = BrokenSources()
        self._total_score = Fraction()

    def add(self, event: Event) -> None:
        if isinstance(event, Draft):
            self.found += 1
            self.best_drafts.add(event)
        elif isinstance(event, Feedback):
            self.reviewed += 1
            self.accepted += event.score >= ACCEPTING_SCORE
            self._total_score += Fraction(event.score)
            self.best_reviews.add(event)
            self.worst_reviews.add(event)
        else:
            self.runs += 1
            self.usage += event.usage
            self.broken_sources.add(event, time_of(event))
            if event.status in FAILURES:
                self.failed_runs.add(event, time_of(event))

    def numbers(self) -> JsonObject:
        mean = round(float(self._total_score) / self.reviewed, 1) if self.reviewed else None
        return {
            "found": self.found,
            "reviewed": self.reviewed,
            "accepted": self.accepted,
            "rejected": self.reviewed - self.accepted,
            "meanScore": mean,
            "runs": self.runs,
            "failedRuns": self.failed_runs.count,
            "tokens": self.usage.tokens,
            "usd": self.usage.usd,
        }


def linked(item: Draft | Feedback) -> str:
    return markdown.link(
        markdown.short_line(item.title or item.url, MAX_TITLE_CHARACTERS), item.url
    )


def review_line(review: Feedback) -> str:
    verdict = "accepted" if review.score >= ACCEPTING_SCORE else "rejected"
    note = f": {plain(review.note)}" if review.note.strip() else ""
    return f"{linked(review)} ({verdict}, {review.score:g}/10){note}"

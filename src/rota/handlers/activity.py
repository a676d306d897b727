"""What an agent did in a period: the numbers, lists and comments of digests and reports."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, StringConstraints

from rota.core.entities.agent import ACCEPTING_SCORE, Draft, Feedback
from rota.core.entities.run import FAILURES, Run, Usage
from rota.core.payloads import JsonObject, clip
from rota.core.spending import Spending
from rota.core.text import counted, one_line, short_line
from rota.delivery import markdown
from rota.durable.endings import NoAnswer
from rota.handlers.documents import local_time
from rota.models.asking import try_asking
from rota.ports.host import Workspace
from rota.sdk.context import Context
from rota.sdk.runtime import Runtime

T = TypeVar("T")

MAX_CAUSES = 20
MAX_SOURCE_ERRORS = 200

_OTHER_CAUSES = "various other causes"
_OTHER_ERRORS = "Various other errors"

LONGEST_WAIT = timedelta(minutes=5)
# `trigger --wait` with no server runs its own action alone, so what is due may never start.
TRIGGERS_WAIT_FOR_A_START = timedelta(seconds=5)
SHORTEST_GAP, LONGEST_GAP = timedelta(seconds=0.25), timedelta(seconds=5)

MAX_TITLE_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 240
MAX_ERROR_CHARACTERS = 600
MAX_LISTED = 1000
MAX_WORST_REVIEWS = 4

Event = Draft | Feedback | Run

# Enough to judge by, yet a question and its repair fit the default budget of a run.
MAX_DRAFTS_SHOWN = 20
MAX_REVIEWS_SHOWN = 8
MAX_TITLE_BYTES = 150
MAX_TEXT_BYTES = 250
MAX_REPLY_TOKENS = 1000


@dataclass
class Highest(Generic[T]):
    count: int
    key: Callable[[T], Any]
    _kept: list[T] = field(default_factory=list)

    def add(self, item: T) -> None:
        self._kept.append(item)
        if len(self._kept) > 2 * self.count:
            self._kept = self.in_order()

    def in_order(self) -> list[T]:
        """The highest first."""
        return sorted(self._kept, key=self.key, reverse=True)[: self.count]


class FailedRuns:
    """An error that quotes a time or an id is a new cause each time, so only some are kept apart.

    An action's runs come newest first, which makes those the latest.
    """

    def __init__(self) -> None:
        self.count = 0
        # By action and cause: how many times, and when last.
        self._causes: dict[str, dict[str, tuple[int, datetime]]] = defaultdict(dict)

    def add(self, run: Run, ended_at: datetime) -> None:
        self.count += 1
        causes, cause = self._causes[run.action_id], run.error or run.status.replace("_", " ")
        if cause not in causes and len(causes) >= MAX_CAUSES:
            cause = _OTHER_CAUSES
        times, last = causes.get(cause, (0, ended_at))
        causes[cause] = (times + 1, max(last, ended_at))

    def lines(self, runtime: Runtime) -> list[str]:
        """One for each action and cause, the latest first."""
        rows = [
            (last, action, times, cause)
            for action, causes in self._causes.items()
            for cause, (times, last) in causes.items()
        ]
        return [
            f"**{markdown.text(action)}** failed {counted(times, 'time')}, last on "
            f"{moment(runtime, last)}: {plain(cause, MAX_ERROR_CHARACTERS)}"
            for last, action, times, cause in sorted(rows, key=lambda row: row[0], reverse=True)
        ]


class BrokenSources:
    def __init__(self) -> None:
        self._times: Counter[str] = Counter()
        self._errors_of: Counter[str] = Counter()
        self._latest: dict[str, tuple[datetime, list[str]]] = {}

    def add(self, run: Run, ended_at: datetime) -> None:
        match run.result:
            case {"draftIds": _, "errors": list(errors)}:
                names = [self._name(run.action_id, str(error)) for error in errors]
                self._times.update(dict.fromkeys(names, 1))
                if ended_at >= self._latest.get(run.action_id, (ended_at,))[0]:
                    self._latest[run.action_id] = (ended_at, names)

    def lines(self) -> list[str]:
        """One for each error of a discovery that went on without the source."""
        times = self._times
        still = {error for _, errors in self._latest.values() for error in errors}
        return [
            f"{plain(error, MAX_ERROR_CHARACTERS)} (in {counted(times[error], 'run')}"
            f"{'' if error in still else ', but not the latest'})"
            for error in sorted(times, key=lambda error: (error not in still, -times[error]))
        ]

    def _name(self, action_id: str, error: str) -> str:
        if error not in self._times:
            self._errors_of[action_id] += 1
            if self._errors_of[action_id] > MAX_SOURCE_ERRORS:
                return _OTHER_ERRORS
        return error


def wait_for_discovery(ctx: Context, runtime: Runtime) -> None:
    """Give a discovery that is due at the same moment the time to save its drafts."""
    began = runtime.job.started_at

    def is_done() -> bool | None:
        or_due = runtime.job.trigger == "schedule" or ctx.now() - began < TRIGGERS_WAIT_FOR_A_START
        return None if runtime.workspace.is_discovering(or_due=or_due) else True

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
        self.spending = Spending()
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
            self.spending.add(event)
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

    def trouble(self, runtime: Runtime) -> list[str]:
        return [
            markdown.section("Broken sources", self.broken_sources.lines()),
            markdown.section("Failed runs", self.failed_runs.lines(runtime)),
        ]

    def sample(self) -> JsonObject:
        """The best drafts, and the reviews at both extremes, as the model sees them."""
        reviews = self.best_reviews.in_order()
        if len(reviews) > MAX_REVIEWS_SHOWN:
            reviews[MAX_REVIEWS_SHOWN - MAX_WORST_REVIEWS :] = self.worst_reviews.in_order()[::-1]
        title = partial(clip, max_bytes=MAX_TITLE_BYTES)
        text = partial(clip, max_bytes=MAX_TEXT_BYTES)
        return {
            "drafts": [
                {"title": title(draft.title), "summary": text(draft.summary)}
                for draft in self.best_drafts.in_order()[:MAX_DRAFTS_SHOWN]
            ],
            "ownersReviews": [
                {"title": title(each.title), "scoreOutOf10": each.score, "note": text(each.note)}
                for each in reviews
            ],
        }


def plain(text: str, characters: int = MAX_TEXT_CHARACTERS) -> str:
    return markdown.text(short_line(text, characters))


def moment(runtime: Runtime, time: datetime) -> str:
    time = local_time(runtime, time)
    return f"{time.day} {time:%b %Y %H:%M %Z}"


def linked(item: Draft | Feedback) -> str:
    return markdown.link(short_line(item.title or item.url, MAX_TITLE_CHARACTERS), item.url)


def review_line(review: Feedback) -> str:
    verdict = "accepted" if review.score >= ACCEPTING_SCORE else "rejected"
    note = f": {plain(review.note)}" if review.note.strip() else ""
    return f"{linked(review)} ({verdict}, {review.score:g}/10){note}"


def _without_addresses(text: str) -> str:
    # Mail readers make a link of a bare address, and a feed may have talked the model into one.
    return re.sub(r"(?i)(https?://|www\.)\S+", "(link removed)", one_line(text))


Prose = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_without_addresses)
]


class Comment(BaseModel):
    """What the model is asked to add to a document. It stands under the name of its class."""

    question: ClassVar[str]

    def as_markdown(self) -> str:
        raise NotImplementedError


def comment(
    ctx: Context, runtime: Runtime, kind: type[Comment], data: JsonObject | None
) -> tuple[str, JsonObject]:
    """The model's comment on any data, or a line on why there is none; and the result's `model`."""
    if data is None or not runtime.model.is_set:
        return "", {"used": False}
    if ctx.dry_run:
        return f"No {kind.__name__.lower()}: a preview does not ask the model.", {"used": False}
    try:
        reply = try_asking(ctx.ask, kind.question, data, kind, max_tokens=MAX_REPLY_TOKENS)
    except NoAnswer as reason:
        ctx.log.warning("Going on without the model: %s", reason)
        line = f"Written without the model: {plain(str(reason), MAX_ERROR_CHARACTERS)}"
        return line, {"used": False, "note": str(reason)}
    return f"## {kind.__name__}, by the model\n\n{reply.as_markdown()}", {"used": True}

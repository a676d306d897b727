"""What an agent did in some stretch of time, and the numbers and lists made of it."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from statistics import fmean

from rota.core.entities.draft import ACCEPTING_SCORE, Draft, Feedback
from rota.core.entities.run import FAILURES, Run
from rota.core.payloads import JsonObject
from rota.delivery import markdown
from rota.handlers.writing.document import counted, moment, shorten
from rota.ports.workspace import Workspace
from rota.sdk.context import Context

LONGEST_WAIT_SECONDS = 120
POLL_SECONDS = 0.5
MAX_TITLE_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 240
MAX_ERROR_CHARACTERS = 600


def wait_for_discovery(ctx: Context) -> None:
    """Give a discovery that is due at the same moment the time to save its drafts."""
    if ctx.dry_run:
        return
    for _ in range(int(min(LONGEST_WAIT_SECONDS, ctx.seconds_left() / 3) / POLL_SECONDS)):
        if ctx.cancelled or not ctx.workspace.is_discovering():
            return
        ctx.host.clock.sleep(POLL_SECONDS)
    ctx.log("A discovery is still under way; going on without its drafts.")


def ended_at(run: Run) -> datetime:
    return run.finished_at or run.slot


@dataclass(frozen=True)
class Activity:
    drafts: list[Draft]
    reviews: list[Feedback]
    runs: list[Run]

    @classmethod
    def read(cls, workspace: Workspace, since: datetime, until: datetime) -> "Activity":
        """All in `since < t <= until`, but for previews and slots that did not run."""
        runs = workspace.runs(since, until)
        return cls(
            list(workspace.drafts(since)),
            list(takewhile(lambda review: review.at > since, workspace.feedback())),
            [run for run in runs if run.status != "skipped" and not run.dry_run],
        ).during(since, until)

    def during(self, since: datetime, until: datetime) -> "Activity":
        return Activity(
            [draft for draft in self.drafts if since < draft.created_at <= until],
            [review for review in self.reviews if since < review.at <= until],
            [run for run in self.runs if since < ended_at(run) <= until],
        )

    def best_drafts(self) -> list[Draft]:
        return sorted(self.drafts, key=lambda draft: (draft.score, draft.id), reverse=True)

    def best_reviews(self) -> list[Feedback]:
        return sorted(self.reviews, key=lambda review: (review.score, review.at), reverse=True)

    def numbers(self) -> JsonObject:
        scores = [review.score for review in self.reviews]
        accepted = sum(score >= ACCEPTING_SCORE for score in scores)
        return {
            "found": len(self.drafts),
            "reviewed": len(scores),
            "accepted": accepted,
            "rejected": len(scores) - accepted,
            "meanScore": round(fmean(scores), 1) if scores else None,
            "runs": len(self.runs),
            "failedRuns": sum(run.status in FAILURES for run in self.runs),
            "tokens": sum(run.usage.tokens for run in self.runs),
        }

    def failure_lines(self) -> list[str]:
        """One for each action and cause, the latest first."""
        alike: dict[tuple[str, str], list[Run]] = {}
        for run in sorted(self.runs, key=ended_at, reverse=True):
            if run.status in FAILURES:
                cause = run.error or run.status.replace("_", " ")
                alike.setdefault((run.action_id, cause), []).append(run)
        return [
            f"**{markdown.text(action)}** failed {counted(len(runs), 'time')}, last on "
            f"{moment(ended_at(runs[0]))}: {plain(cause, MAX_ERROR_CHARACTERS)}"
            for (action, cause), runs in alike.items()
        ]

    def broken_source_lines(self) -> list[str]:
        """One for each error of a discovery that went on without the source."""
        times: Counter[str] = Counter()
        latest: dict[str, list[str]] = {}
        for run in sorted(self.runs, key=ended_at):
            if (errors := _source_errors(run)) is not None:
                times.update(errors)
                latest[run.action_id] = errors
        still = {error for errors in latest.values() for error in errors}
        return [
            f"{plain(error, MAX_ERROR_CHARACTERS)} (in {counted(times[error], 'run')}"
            f"{'' if error in still else ', but not the latest'})"
            for error in sorted(times, key=lambda error: (error not in still, -times[error]))
        ]


def _source_errors(run: Run) -> list[str] | None:
    """None unless the run's result is a discovery's."""
    match run.result:
        case {"draftIds": _, "errors": list(errors)}:
            return list(dict.fromkeys(map(str, errors)))
    return None


def plain(text: str, characters: int = MAX_TEXT_CHARACTERS) -> str:
    return markdown.text(shorten(text, characters))


def linked(item: Draft | Feedback) -> str:
    return markdown.link(shorten(item.title or item.url, MAX_TITLE_CHARACTERS), item.url)


def review_line(review: Feedback) -> str:
    verdict = "accepted" if review.score >= ACCEPTING_SCORE else "rejected"
    note = f": {plain(review.note)}" if review.note.strip() else ""
    return f"{linked(review)} ({verdict}, {review.score:g}/10){note}"

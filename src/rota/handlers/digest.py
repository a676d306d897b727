"""The `digest` handler: all that an agent did since the action's last delivered digest."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field

from rota.core.entities.agent import MAX_DOCUMENT_CHARACTERS, Draft, Feedback
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.text import counted, format_dollars
from rota.core.values import STORED, Model, Time
from rota.delivery import markdown
from rota.handlers import activity, documents
from rota.handlers.activity import MAX_LISTED, Activity, Comment, Event, Prose, moment, plain
from rota.handlers.documents import DocumentConfig, Writing
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

LOOK_BACK = timedelta(days=1)
MAX_REMEMBERED = 2000
MAX_THEMES = 5


def _name(event: Event) -> str:
    if isinstance(event, Draft):
        return digest(event.id, length=12)
    if isinstance(event, Feedback):
        return digest(event.draft_id, event.at.timestamp(), event.score, length=12)
    return digest(event.action_id, event.id, length=12)


class Bookmark(Model):
    """Covered is all up to `floor`, and after it whatever is in `shown`."""

    end: Time | None = None
    floor: Time = datetime(1970, 1, 1, tzinfo=UTC)
    shown: frozenset[str] = frozenset()

    def read_on(self, events: Iterable[Event], end: datetime) -> tuple[Activity, "Bookmark"]:
        """What is new among all the events since the floor, and the bookmark once that is shown."""
        news = Activity()
        latest = activity.Highest[tuple[datetime, str]](MAX_REMEMBERED + 1, lambda entry: entry)
        for event in events:
            latest.add((activity.time_of(event), name := _name(event)))
            if name not in self.shown:
                news.add(event)
        entries = latest.in_order()
        floor = max(self.floor, end - LOOK_BACK)
        if len(entries) > MAX_REMEMBERED:
            floor = max(floor, entries[MAX_REMEMBERED][0])
        shown = frozenset(name for time, name in entries if time > floor)
        return news, Bookmark(end=end, floor=floor, shown=shown)


class DigestConfig(DocumentConfig):
    max_drafts: int = Field(MAX_LISTED, ge=0, le=MAX_LISTED)


class Themes(Comment):
    question = (
        f"Name up to {MAX_THEMES} themes that run through these drafts and bear on the goal, one "
        'short sentence each. Give no counts and no links. Shape: {"themes": ["...", "..."]}'
    )

    themes: list[Prose] = Field(min_length=1)

    def as_markdown(self) -> str:
        themes = list(dict.fromkeys(self.themes))[:MAX_THEMES]
        return "\n".join(f"- {plain(theme)}" for theme in themes)


class Offer(Model):
    """A digest that has been written, and the bookmark that holds once it is delivered."""

    document_id: str
    bookmark: Bookmark
    has_channels: bool


class Progress(Model):
    bookmark: Bookmark = Field(default_factory=Bookmark)
    offer: Offer | None = None

    @classmethod
    def load(cls, runtime: Runtime) -> Self:
        """The action's, moved on if its latest digest reached the owner by any channel."""
        progress = cls.read(runtime.workspace.note(f"digest:{runtime.job.action_id}") or {})
        offer = progress.offer
        if offer and (document := runtime.workspace.document(offer.document_id)):
            reached = any(delivery.delivered for delivery in document.deliveries)
            if reached or not offer.has_channels:
                return cls(bookmark=offer.bookmark)
        return progress

    def save(self, runtime: Runtime) -> None:
        if not runtime.job.dry_run:
            note = self.model_dump(mode="json", context=STORED)
            runtime.workspace.save_note(f"digest:{runtime.job.action_id}", note)


@handler("digest", needs_agent=True, previews=True)
def write_digest(ctx: Context, runtime: Runtime, config: DigestConfig) -> JsonObject:
    try:
        return documents.write_once(_write, ctx, runtime, config)
    finally:
        # A crash before this loses nothing: the next digest looks at the offer's document too.
        Progress.load(runtime).save(runtime)


def _write(ctx: Context, runtime: Runtime, config: DigestConfig) -> Writing:
    activity.wait_for_discovery(ctx, runtime)
    bookmark, end = Progress.load(runtime).bookmark, ctx.now()
    # Whatever is stored has happened, even if a clock ahead of this one dated it.
    recent = activity.events(runtime.workspace, bookmark.floor, datetime.max.replace(tzinfo=UTC))
    start = bookmark.end if bookmark.end and bookmark.end <= end else None
    news, moved_on = bookmark.read_on(recent, end)
    themes, model = activity.comment(ctx, runtime, Themes, news.sample() if news.found else None)
    title = documents.dated_title(runtime, config, "digest", end)
    opening = [f"# {markdown.text(title)}", _summary(runtime, news, start, end), themes]
    # Trouble comes first, since a channel may show only the start of a long document.
    content = _with_lists(runtime, opening + news.trouble(runtime), news, config.max_drafts)
    document = documents.new_document(runtime, title, content, start, end)
    has_channels = bool(config.deliver or runtime.agent.deliver)
    offer = Offer(document_id=document.id, bookmark=moved_on, has_channels=has_channels)
    Progress(bookmark=bookmark, offer=offer).save(runtime)
    result = {**news.numbers(), "brokenSources": len(news.broken_sources.lines()), "model": model}
    return Writing(document=document, result=result)


def _summary(runtime: Runtime, news: Activity, start: datetime | None, end: datetime) -> str:
    opening = f"From {moment(runtime, start)}" if start else "Up"
    facts = [counted(news.found, "new draft") if news.found else "no new drafts"]
    if news.reviewed:
        facts.append(f"{counted(news.reviewed, 'review')} ({news.accepted:,} accepted)")
    failed = f" ({news.failed_runs.count:,} failed)" if news.failed_runs.count else ""
    facts.append(counted(news.runs, "run") + failed)
    if news.usage.tokens:
        cost = f" ({format_dollars(news.usage.usd)})" if news.usage.usd else ""
        facts.append(counted(news.usage.tokens, "model token") + cost)
    return f"{opening} to {moment(runtime, end)}: {', '.join(facts)}."


def _with_lists(runtime: Runtime, opening: list[str], news: Activity, max_drafts: int) -> str:
    """The drafts have all the room that is left."""
    best = list(map(activity.review_line, news.best_reviews.in_order()))
    reviews = markdown.section("Reviews", best, total=news.reviewed)
    drafts = markdown.section(
        "New drafts",
        list(map(_draft_line, news.best_drafts.in_order()[:max_drafts])),
        room=MAX_DOCUMENT_CHARACTERS - len(markdown.joined(*opening, reviews)) - len("\n\n"),
        total=news.found,
        rest=f": see `rota drafts list --agent {runtime.agent.id}`",
    )
    return markdown.joined(*opening, drafts, reviews)


def _draft_line(draft: Draft) -> str:
    status = "" if draft.status == "pending" else f", {draft.status}"
    about = draft.summary.strip() or draft.why.strip()
    line = f"{activity.linked(draft)} (score {draft.score:.1f}{status})"
    return f"{line}: {plain(about)}" if about else line

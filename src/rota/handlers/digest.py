"""The `digest` handler: all that an agent did since the action's last delivered digest."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field

from rota.core.entities.draft import MAX_DOCUMENT_CHARACTERS, Draft, Feedback
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.text import counted, format_dollars
from rota.core.values import STORED, Model, Time
from rota.delivery import markdown
from rota.handlers.activity import (
    MAX_LISTED,
    MAX_REPLY_TOKENS,
    Activity,
    Commentary,
    Event,
    Highest,
    Prose,
    comment,
    events,
    linked,
    review_line,
    sample,
    time_of,
    wait_for_discovery,
)
from rota.handlers.documents import (
    DocumentConfig,
    Writing,
    dated_title,
    document_id,
    joined,
    moment,
    plain,
    section,
    write_once,
)
from rota.models.asking import try_asking
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

LOOK_BACK = timedelta(days=1)
MAX_REMEMBERED = 2000

MAX_THEMES = 5
# Of each list but the drafts, which have the rest of the document.
MAX_SECTION_CHARACTERS = 8000

_THEMES = (
    f"Name up to {MAX_THEMES} themes that run through these drafts and bear on the goal, one short "
    'sentence each. Give no counts and no links. Shape: {"themes": ["...", "..."]}'
)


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
        latest = Highest[tuple[datetime, str]](MAX_REMEMBERED + 1, lambda entry: entry)
        for event in events:
            latest.add((time_of(event), name := _name(event)))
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


class Themes(BaseModel):
    themes: list[Prose] = Field(min_length=1)


class Offer(Model):
    """A digest that has been written, and the bookmark that holds once it is delivered."""

    document_id: str
    bookmark: Bookmark
    has_channels: bool


class DigestProgress(Model):
    bookmark: Bookmark = Field(default_factory=Bookmark)
    offer: Offer | None = None


@handler("digest", needs_agent=True, previews=True)
def write_digest(ctx: Context, runtime: Runtime, config: DigestConfig) -> JsonObject:
    try:
        return write_once(ctx, runtime, config, lambda: _write(ctx, runtime, config))
    finally:
        # A crash before this loses nothing: the next digest looks at the offer's document too.
        if not ctx.dry_run:
            _save(ctx, runtime, _progress(ctx, runtime))


def _note(ctx: Context) -> str:
    return f"digest:{ctx.action_id}"


def _progress(ctx: Context, runtime: Runtime) -> DigestProgress:
    """The action's progress, moved on if its latest digest reached the owner by any channel."""
    progress = DigestProgress.read(runtime.workspace.note(_note(ctx)) or {})
    offer = progress.offer
    if offer and (document := runtime.workspace.document(offer.document_id)):
        reached = any(delivery.delivered for delivery in document.deliveries)
        if reached or not offer.has_channels:
            return DigestProgress(bookmark=offer.bookmark)
    return progress


def _save(ctx: Context, runtime: Runtime, progress: DigestProgress) -> None:
    runtime.workspace.save_note(_note(ctx), progress.model_dump(mode="json", context=STORED))


def _write(ctx: Context, runtime: Runtime, config: DigestConfig) -> Writing:
    wait_for_discovery(ctx, runtime)
    bookmark, end = _progress(ctx, runtime).bookmark, ctx.now()
    # Whatever is stored has happened, even if a clock ahead of this one dated it.
    recent = events(runtime.workspace, bookmark.floor, datetime.max.replace(tzinfo=UTC))
    start = bookmark.end if bookmark.end and bookmark.end <= end else None
    news, moved_on = bookmark.read_on(recent, end)
    themes = (
        comment(ctx, runtime, "Themes", lambda: _themes(ctx, news)) if news.found else Commentary()
    )
    if not ctx.dry_run:
        offer = Offer(
            document_id=document_id(ctx, runtime),
            bookmark=moved_on,
            has_channels=bool(config.deliver or runtime.agent.deliver),
        )
        _save(ctx, runtime, DigestProgress(bookmark=bookmark, offer=offer))
    title = dated_title(runtime, config, "digest", end)
    opening = joined(f"# {markdown.text(title)}", _summary(runtime, news, start, end), themes.block)
    return Writing(
        title=title,
        content=_with_lists(runtime, opening.rstrip(), news, config.max_drafts),
        result={
            **news.numbers(),
            "brokenSources": len(news.broken_sources.lines()),
            **themes.result,
        },
        period_start=start,
        period_end=end,
    )


def _themes(ctx: Context, news: Activity) -> str:
    reply = try_asking(ctx.ask, _THEMES, sample(news), Themes, max_tokens=MAX_REPLY_TOKENS)
    themes = list(dict.fromkeys(reply.themes))[:MAX_THEMES]
    return "\n".join(f"- {plain(theme)}" for theme in themes)


def _summary(runtime: Runtime, news: Activity, start: datetime | None, end: datetime) -> str:
    numbers = news.numbers()
    opening = f"From {moment(runtime, start)}" if start else "Up"
    facts = [counted(numbers["found"], "new draft") if news.found else "no new drafts"]
    if news.reviewed:
        facts.append(f"{counted(numbers['reviewed'], 'review')} ({numbers['accepted']:,} accepted)")
    failed = f" ({numbers['failedRuns']:,} failed)" if numbers["failedRuns"] else ""
    facts.append(counted(numbers["runs"], "run") + failed)
    if numbers["tokens"]:
        cost = f" ({format_dollars(numbers['usd'])})" if numbers["usd"] else ""
        facts.append(counted(numbers["tokens"], "model token") + cost)
    return f"{opening} to {moment(runtime, end)}: {', '.join(facts)}."


def _with_lists(runtime: Runtime, opening: str, news: Activity, max_drafts: int) -> str:
    # Trouble comes first, since a channel may show only the start of a long document.
    broken = section("Broken sources", news.broken_sources.lines(), MAX_SECTION_CHARACTERS)
    failed = section("Failed runs", news.failed_runs.lines(runtime), MAX_SECTION_CHARACTERS)
    best = [review_line(review) for review in news.best_reviews.in_order()]
    reviews = section("Reviews", best, MAX_SECTION_CHARACTERS, total=news.reviewed)
    drafts = section(
        "New drafts",
        [_draft_line(draft) for draft in news.best_drafts.in_order()[:max_drafts]],
        MAX_DOCUMENT_CHARACTERS - len(joined(opening, broken, failed, reviews)) - len("\n\n"),
        total=news.found,
        rest=f": see `rota drafts list --agent {runtime.agent.id}`",
    )
    return joined(opening, broken, failed, drafts, reviews)


def _draft_line(draft: Draft) -> str:
    status = "" if draft.status == "pending" else f", {draft.status}"
    about = draft.summary.strip() or draft.why.strip()
    return f"{linked(draft)} (score {draft.score:.1f}{status})" + (
        f": {plain(about)}" if about else ""
    )

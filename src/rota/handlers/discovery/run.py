"""One run of discovery, from sources to drafts."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from math import ceil

from rota.core.entities.agent import Draft, draft_id
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.durable.endings import Fail, NoAnswer, TryAgain
from rota.handlers.discovery import scoring, sources
from rota.handlers.discovery.caches import Cache, Memo
from rota.handlers.discovery.entries import Sighting, unseen
from rota.handlers.discovery.scoring import Candidate, Scoring
from rota.handlers.discovery.sources import Condition, DiscoveryConfig, Source, SourceReading
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

OLD = timedelta(days=30)
# Past this many in all, a source's archive is not listed, and is whatever is old.
MAX_ARCHIVED = 15_000

_WHATEVER_IS_OLD = "*"

_PREVIEWED = {"title", "url", "score", "why"}
MAX_ERRORS = 100
# If other sources answered, a host that asks for a longer pause is left to the next run.
LONGEST_SLEEP_SECONDS = 15 * 60


class Archives:
    """Old entries that have had their one run, lest a long feed give some as each day's news."""

    def __init__(
        self, stored: Mapping[str, str], readings: Sequence[SourceReading], now: datetime
    ) -> None:
        """`stored` has the names of each source's archived entries, by a hash of the source."""
        self.stored = dict(stored)
        self._readings = readings
        self._now = now
        self._entries = {
            (each.source, each.entry)
            for reading in readings
            if (names := set(stored.get(_key(reading), "").split()))
            for each in self._old(reading)
            if not names.isdisjoint((_name(each), _WHATEVER_IS_OLD))
        }

    def outside(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        return [each for each in sightings if (each.source, each.entry) not in self._entries]

    def after_this_run(self) -> "Archives":
        read = {_key(each): each for each in self._readings if each.sightings}
        unread = set(map(_key, self._readings)) - read.keys()
        # A list that failed has not named its feeds, whose archives must outlast it.
        if any(each.status == "failed" for each in self._readings):
            unread = self.stored.keys() - read.keys()
        stored = {key: names for key, names in self.stored.items() if key in unread}
        room = MAX_ARCHIVED - sum(len(names.split()) for names in stored.values())
        for key, reading in read.items():
            if names := sorted(map(_name, self._old(reading))):
                room -= len(names)
                stored[key] = _WHATEVER_IS_OLD if room < 0 else " ".join(names)
        return Archives(stored, self._readings, self._now)

    def _old(self, reading: SourceReading) -> list[Sighting]:
        dated = ((each, each.entry.published) for each in reading.sightings)
        return [each for each, published in dated if published and self._now - published > OLD]


def _key(reading: SourceReading) -> str:
    return digest(reading.source.place, length=12)


def _name(sighting: Sighting) -> str:
    link = sighting.fingerprints.get("link", sighting.key)
    return digest(link, sighting.entry.published, length=7)


@handler("discovery", needs_agent=True, previews=True)
def discover(ctx: Context, runtime: Runtime, config: DiscoveryConfig) -> JsonObject:
    given = _sources(runtime, config)
    searching = any(source.is_search for source in given)
    queries, asked = _queries(ctx, runtime, config) if searching else ([], Scoring())
    conditions, pauses = _conditions(ctx, runtime, config), Cache(runtime, "pauses")
    fetcher = sources.Fetcher(ctx, runtime, pauses.values)
    readings = sources.SourceReader(runtime, fetcher, queries, conditions.values).read_all(given)
    # At once, since a pause holds whether or not this run succeeds.
    pauses.save(fetcher.pauses)
    errors = [error for reading in readings for error in reading.errors][:MAX_ERRORS]
    drafts = _saved_by_earlier_attempts(ctx, runtime)
    if not drafts and readings and all(reading.status == "failed" for reading in readings):
        raise _failure(readings, errors)

    now = ctx.now()
    admitted = [s for each in readings for s in each.sightings if config.admits(s.entry, now)]
    archived = _archived(ctx, runtime, config)
    # An action with a `max_age` has said for itself what is too old.
    archives = Archives(archived.values, [] if config.max_age else readings, now)
    fresh = unseen(archives.outside(admitted), runtime.workspace)
    scored = scoring.score(ctx, runtime, config, fresh)
    passing = [each for each in scored.candidates if config.passes(each.finding.score)]
    unsaved = _save(ctx, runtime, config, scoring.best_first(passing), drafts)

    archives = archives if ctx.cancelled else archives.after_this_run()
    waiting = archives.outside(unsaved)
    archived.save(archives.stored)
    # Only for sources with nothing waiting: a 304 hides whatever is left.
    conditions.save(_settled(readings, archives.outside(scored.undecided) + waiting))
    if len(drafts) < config.max_drafts:
        _wait_for_paused_hosts(ctx, readings)

    result = {
        "draftIds": [] if ctx.dry_run else [draft.id for draft in drafts],
        "errors": errors,
        "new": len(fresh),
        "waiting": len(waiting),
        "sources": [sources.written(source, readings, fresh) for source in given],
        "model": _model_use(asked, scored),
    }
    if searching:
        result["queries"] = queries
    if ctx.dry_run:
        result["wouldSave"] = [draft.model_dump(include=_PREVIEWED) for draft in drafts]
    return result


def _sources(runtime: Runtime, config: DiscoveryConfig) -> list[Source]:
    if given := sources.prepare(runtime, config.sources or runtime.agent.sources):
        return given
    if search := sources.stacks_search(runtime):
        return [search]
    raise Fail("there are no sources: give the action or its agent `sources`, or set ROTA_SEARCH")


def _wait_for_paused_hosts(ctx: Context, readings: Sequence[SourceReading]) -> None:
    """The run then starts from the top and adds to its drafts. A replay does not sleep again."""
    waits = [each.retry_after or 0 for each in readings if each.status == "failed"]
    worth_it = [s for s in waits if sources.LONGEST_WAIT_SECONDS < s <= LONGEST_SLEEP_SECONDS]
    if worth_it and not (ctx.dry_run or ctx.cancelled):
        ctx.sleep(ceil(max(worth_it)))


def _failure(readings: Sequence[SourceReading], errors: Sequence[str]) -> Exception:
    message = f"every source failed: {'; '.join(errors)}"
    waits = [each.retry_after for each in readings if each.retry_after is not None]
    return TryAgain(message, after=min(waits) or None) if waits else Fail(message)


def _queries(ctx: Context, runtime: Runtime, config: DiscoveryConfig) -> tuple[list[str], Scoring]:
    note = None
    if runtime.model.is_set:
        try:
            return scoring.write_queries(ctx, config.draft_type), Scoring(used_model=True)
        except NoAnswer as error:
            note = f"searched for the goal's own words: {error}"
    from rota.handlers.discovery.ranking.rating import plain_query

    query = plain_query(runtime.agent.goal)[: scoring.MAX_QUERY_CHARACTERS]
    return [query] if query else [], Scoring(note=note)


def _conditions(ctx: Context, runtime: Runtime, config: DiscoveryConfig) -> Memo:
    """ETags and dates, good until something changes that could let a passed-over entry in."""
    agent = runtime.agent
    settings = config.model_dump_json(exclude={"sources"})
    basis = (settings, agent.goal, agent.instructions, agent.model, runtime.model.is_set)
    # Format 1's "conditions" have another shape.
    return Memo(ctx, runtime, "trusted conditions", *basis, scoring.reviews_digest(ctx))


def _archived(ctx: Context, runtime: Runtime, config: DiscoveryConfig) -> Memo:
    """An owner who asks for something else gets one more chance at the old entries."""
    asked = config.model_dump_json(exclude={"sources", "max_drafts"})
    return Memo(ctx, runtime, "archives", asked, runtime.agent.goal, runtime.agent.instructions)


def _settled(readings: Sequence[SourceReading], left: Sequence[Sighting]) -> dict[str, Condition]:
    """The conditions of the sources that carry none of the entries left for later."""
    fingerprints = set[str]().union(*(each.fingerprints.values() for each in left))
    return {
        key: condition
        for reading in readings
        if all(fingerprints.isdisjoint(each.fingerprints.values()) for each in reading.sightings)
        for key, condition in reading.conditions.items()
    }


def _saved_by_earlier_attempts(ctx: Context, runtime: Runtime) -> list[Draft]:
    recent = runtime.workspace.drafts(runtime.job.started_at)
    own = [each for each in recent if (each.action_id, each.run_id) == (ctx.action_id, ctx.run_id)]
    return sorted(own, key=lambda draft: (-draft.score, draft.created_at))


def _save(
    ctx: Context,
    runtime: Runtime,
    config: DiscoveryConfig,
    ranked: Sequence[Candidate],
    drafts: list[Draft],
) -> list[Sighting]:
    """Add to `drafts` until there are enough, and return the entries that must wait."""
    # An entry's own fingerprints were looked up already; a company's or a person's were not.
    others = (each.fingerprints.difference(each.sighting.fingerprints.values()) for each in ranked)
    taken = runtime.workspace.seen(set[str]().union(*others))
    # Not the run's start: a digest may have covered that moment while this run awaited a retry.
    now = ctx.now()
    waiting = []
    for candidate in ranked:
        if not taken.isdisjoint(candidate.fingerprints):
            continue
        if len(drafts) >= config.max_drafts or ctx.cancelled:
            waiting.append(candidate.sighting)
            continue
        found, entry = candidate.finding, candidate.sighting.entry
        draft = Draft(
            id=draft_id(now, len(drafts), f"{ctx.idempotency_key} {min(candidate.fingerprints)}"),
            agent_id=runtime.agent.id,
            type=config.draft_type,
            title=found.name or entry.title,
            url=found.url or entry.url,
            summary=found.summary or entry.summary,
            score=round(found.score, 1),
            why=found.why,
            source=candidate.sighting.source,
            action_id=ctx.action_id,
            run_id=ctx.run_id,
            published_at=entry.published,
            created_at=now,
        )
        if ctx.dry_run or runtime.workspace.add_draft(draft, candidate.fingerprints):
            drafts.append(draft)
            taken |= candidate.fingerprints
    return waiting


def _model_use(*steps: Scoring) -> JsonObject:
    notes = "; ".join(step.note for step in steps if step.note)
    return {"used": any(step.used_model for step in steps), **({"note": notes} if notes else {})}

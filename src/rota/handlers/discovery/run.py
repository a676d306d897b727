"""One run of discovery, from sources to drafts."""

from collections import Counter
from collections.abc import Sequence

from rota.core.entities.draft import Draft, draft_id
from rota.core.payloads import JsonObject
from rota.handlers.discovery.candidates import Candidate, best_first
from rota.handlers.discovery.config import DiscoveryConfig
from rota.handlers.discovery.identity import Sighting, unseen
from rota.handlers.discovery.memory import Memory
from rota.handlers.discovery.questions import MAX_QUERY_CHARACTERS, write_queries
from rota.handlers.discovery.scoring import Scoring, reviews_digest, score
from rota.handlers.discovery.sources import Conditions, Reader, Reading, prepare
from rota.sdk.context import Context
from rota.sdk.model import NoAnswer, has_model
from rota.sdk.registry import handler
from rota.sdk.signals import Fail

_PREVIEWED = {"title", "url", "score", "why"}


@handler("discovery", needs_agent=True, previews=True)
def discover(ctx: Context, config: DiscoveryConfig) -> JsonObject:
    sources = prepare(ctx, config.sources or ctx.owner.sources)
    if not sources:
        raise Fail("there are no sources: give the action or its agent `sources`")
    searching = any(source.is_search for source in sources)
    queries, asked = _queries(ctx, config) if searching else ([], Scoring())
    conditions = _conditions(ctx, config)
    readings = Reader(ctx, queries, conditions.values).read_all(sources)
    errors = [error for reading in readings for error in reading.errors]
    drafts = _saved_by_earlier_attempts(ctx)
    if not drafts and all(reading.status == "failed" for reading in readings):
        raise Fail(f"every source failed: {'; '.join(errors)}")

    now = ctx.now()
    admitted = [s for each in readings for s in each.sightings if config.admits(s.entry, now)]
    fresh = unseen(admitted, ctx.workspace.seen)
    scoring = score(ctx, config, fresh)
    passing = [each for each in scoring.candidates if round(each.score, 1) >= config.min_score]
    waiting = _save(ctx, config, best_first(passing), drafts)

    # Last of all, and only for sources with nothing waiting: a 304 hides whatever is left.
    conditions.save(_settled(readings, scoring.undecided + [each.sighting for each in waiting]))

    new = Counter(each.source for each in fresh)
    result = {
        "draftIds": [] if ctx.dry_run else [draft.id for draft in drafts],
        "errors": errors,
        "new": len(fresh),
        "waiting": len(waiting),
        "sources": [each.written(new[each.name]) for each in readings],
        "model": _model_use(asked, scoring),
    }
    if searching:
        result["queries"] = queries
    if ctx.dry_run:
        result["wouldSave"] = [draft.model_dump(include=_PREVIEWED) for draft in drafts]
    return result


def _queries(ctx: Context, config: DiscoveryConfig) -> tuple[list[str], Scoring]:
    note = None
    if has_model(ctx):
        try:
            return write_queries(ctx, config.draft_type), Scoring(used_model=True)
        except NoAnswer as error:
            note = f"searched for the goal's own words: {error}"
    from rota.handlers.discovery.ranking.interests import plain_query  # slow to import

    query = plain_query(ctx.owner.goal)[:MAX_QUERY_CHARACTERS]
    return [query] if query else [], Scoring(note=note)


def _conditions(ctx: Context, config: DiscoveryConfig) -> Memory:
    """ETags and dates, good until something changes that could let a passed-over entry in."""
    agent = ctx.owner
    settings = config.model_dump_json(exclude={"sources"})
    basis = (agent.goal, agent.instructions, agent.model, has_model(ctx), reviews_digest(ctx))
    return Memory(ctx, "conditions", settings, *basis)


def _settled(readings: Sequence[Reading], left: Sequence[Sighting]) -> Conditions:
    """The conditions of the sources that carry none of the entries left for later."""
    marks = {mark for sighting in left for mark in sighting.marks.values()}
    return {
        key: headers
        for reading in readings
        if all(marks.isdisjoint(each.marks.values()) for each in reading.sightings)
        for key, headers in reading.conditions.items()
        if headers
    }


def _saved_by_earlier_attempts(ctx: Context) -> list[Draft]:
    recent = ctx.workspace.drafts(ctx.job.started_at)
    own = [each for each in recent if (each.action_id, each.run_id) == (ctx.action_id, ctx.run_id)]
    return sorted(own, key=lambda draft: (-draft.score, draft.created_at))


def _save(
    ctx: Context, config: DiscoveryConfig, ranked: Sequence[Candidate], drafts: list[Draft]
) -> list[Candidate]:
    """Add to `drafts` until there are enough, and return the candidates that must wait."""
    # An entry's own marks were looked up already; a company's or a person's were not.
    others = {mark for each in ranked for mark in each.marks - set(each.sighting.marks.values())}
    taken = ctx.workspace.seen(others)
    # Not the run's start: a digest may have covered that moment while this run awaited a retry.
    now = ctx.now()
    waiting = []
    for candidate in ranked:
        if not taken.isdisjoint(candidate.marks):
            continue
        if len(drafts) >= config.max_drafts or ctx.cancelled:
            waiting.append(candidate)
            continue
        draft = Draft(
            id=draft_id(now, len(drafts), f"{ctx.idempotency_key} {min(candidate.marks)}"),
            agent_id=ctx.owner.id,
            type=config.draft_type,
            title=candidate.title,
            url=candidate.url,
            summary=candidate.summary,
            score=round(candidate.score, 1),
            why=candidate.why,
            source=candidate.sighting.source,
            action_id=ctx.action_id,
            run_id=ctx.run_id,
            published_at=candidate.sighting.entry.published,
            created_at=now,
        )
        if ctx.dry_run or ctx.workspace.add_draft(draft, candidate.marks):
            drafts.append(draft)
            taken |= candidate.marks
    return waiting


def _model_use(*steps: Scoring) -> JsonObject:
    notes = "; ".join(step.note for step in steps if step.note)
    return {"used": any(step.used_model for step in steps), **({"note": notes} if notes else {})}

"""Scoring new entries: without a model always, and by the model where there is one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from rota.core.entities.agent import ACCEPTING_SCORE
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.text import one_line, shorten
from rota.durable.endings import NoAnswer
from rota.handlers.discovery import entries
from rota.handlers.discovery.caches import Cache
from rota.handlers.discovery.entries import FeedEntry, Sighting, domain_of, fold, host_of, page_of
from rota.handlers.discovery.feeds import plain
from rota.handlers.discovery.sources import DiscoveryConfig
from rota.models.asking import try_asking
from rota.sdk.context import Context
from rota.sdk.runtime import Runtime

MAX_QUERIES = 3
MAX_QUERY_CHARACTERS = 200
MAX_FINDINGS_IN_ENTRY = 5
MAX_WHY_CHARACTERS = 300
EXAMPLES_A_SIDE = 4
SHOWN_CHARACTERS = 600
SHOWN_LINKS = 5

_LEGAL_FORM = re.compile(r"\W+(ab|ag|bv|co|corp|gmbh|inc|llc|ltd|oy|plc|sa|sas|srl)\W*$")

ENTRIES_PER_CALL = 10
# The model sees this many entries a run, or twice `max_drafts` if that is more.
SHORTLIST = 40
_NOTHING_NEW = "there was nothing new to score"


class Queries(BaseModel):
    queries: list[str] = Field(min_length=1)


class Scored(BaseModel):
    entry: int
    score: float = Field(ge=0, le=10)
    why: str


class Scores(BaseModel):
    candidates: list[Scored] = Field(min_length=1)


class Found(Scored):
    """A scored entry or, with a name, something that an entry tells of."""

    name: str = ""
    url: str | None = None
    summary: str = ""


class Findings(BaseModel):
    candidates: list[Found]


def _is_extracted(draft_type: str) -> bool:
    """Whether drafts are things that entries tell of, and not the entries themselves."""
    return draft_type.lower() in {"company", "person", "job"}


def write_queries(ctx: Context, draft_type: str) -> list[str]:
    last = ctx.previous_result
    data = {**_examples(ctx), "lastQueries": last.get("queries") if isinstance(last, dict) else []}
    task = (
        f"Write up to {MAX_QUERIES} short web search queries that would each find a new "
        f"{draft_type} that serves the goal. Take other angles than `lastQueries` did."
    )
    reply = try_asking(ctx.ask, task, data, Queries, max_tokens=200)
    queries = dict.fromkeys(one_line(query)[:MAX_QUERY_CHARACTERS] for query in reply.queries)
    if usable := list(filter(None, queries))[:MAX_QUERIES]:
        return usable
    raise NoAnswer("the model wrote only blank queries")


def _judge(ctx: Context, batch: Sequence[FeedEntry], draft_type: str) -> list[list[Found]]:
    """For each entry, what the model found in it, best first."""
    extracting = _is_extracted(draft_type)
    shown = [_shown(number, entry, extracting) for number, entry in enumerate(batch, 1)]
    data = {**_examples(ctx), "entries": shown}
    scale = (
        "from 0 (useless) to 10 (ideal) for the goal, and say `why` in one short sentence. "
        "`liked` and `disliked` are the owner's own scores of earlier finds: follow their taste."
    )
    if extracting:
        task = (
            f"List each {draft_type} that the entries tell of, with the number of its `entry`, its "
            "`name` as written there, a one-sentence `summary`, and the `url` of its own site or "
            f"page if that is among the entry's links. Score it {scale}"
        )
        most = 200 + 200 * len(batch)
        findings = try_asking(ctx.ask, task, data, Findings, max_tokens=most).candidates
    else:
        task = f"Score every one of the entries, by the number of its `entry`, {scale}"
        reply = try_asking(ctx.ask, task, data, Scores, max_tokens=200 + 80 * len(batch))
        findings = [Found(**each.model_dump()) for each in reply.candidates]
    judged: list[list[Found]] = [[] for _ in batch]
    for finding in sorted(findings, key=lambda finding: -finding.score):
        if 1 <= finding.entry <= len(batch):
            grounded = _grounded(finding, batch[finding.entry - 1], extracting)
            judged[finding.entry - 1] += [grounded] if grounded else []
    if findings and not any(judged):
        raise NoAnswer("the model's reply was not about the entries that it was given")
    return [each[: MAX_FINDINGS_IN_ENTRY if extracting else 1] for each in judged]


def _shown(number: int, entry: FeedEntry, with_links: bool) -> JsonObject:
    shown = {"entry": number, "title": entry.title, "text": shorten(entry.text, SHOWN_CHARACTERS)}
    if not with_links:
        return {**shown, "site": host_of(entry.url)}
    outward = [link for link in entry.links if host_of(link) != host_of(entry.url)]
    return {**shown, "links": [link[:200] for link in (entry.url, *outward[:SHOWN_LINKS])]}


def _examples(ctx: Context) -> JsonObject:
    best = sorted(ctx.feedback, key=lambda review: -review.score)
    worst = sorted(ctx.feedback, key=lambda review: review.score)
    sides = {
        "liked": [review for review in best if review.score >= ACCEPTING_SCORE],
        "disliked": [review for review in worst if review.score < ACCEPTING_SCORE],
    }
    return {
        side: [
            {
                "title": shorten(review.title, 120),
                "summary": shorten(review.summary, 160),
                "score": review.score,
                "note": shorten(review.note, 200),
            }
            for review in reviews[:EXAMPLES_A_SIDE]
        ]
        for side, reviews in sides.items()
    }


def _grounded(finding: Found, entry: FeedEntry, extracting: bool) -> Found | None:
    """The finding with only a link that the entry has; None if the entry does not name it."""
    name = shorten(plain(finding.name), entries.MAX_TITLE_CHARACTERS)
    if extracting:
        material = entries.phrase_form(
            f"{entry.title} {entry.text} {entry.url} {' '.join(entry.links)}"
        )
        words = entries.phrase_form(name).split()
        # Half will do: models add "GmbH", or join a job's title to its employer.
        if not words or 2 * sum(f" {word} " in material for word in words) < len(words):
            return None
    return Found(
        entry=finding.entry,
        score=finding.score,
        why=shorten(plain(finding.why), MAX_WHY_CHARACTERS) or "Scored by the model.",
        name=name,
        url=_fetched_link(entries.absolute(finding.url or ""), entry),
        summary=shorten(plain(finding.summary), entries.MAX_SUMMARY_CHARACTERS),
    )


def _fetched_link(claimed: str | None, entry: FeedEntry) -> str | None:
    if claimed is None:
        return None
    on_host = [link for link in (entry.url, *entry.links) if host_of(link) == host_of(claimed)]
    return min(on_host, key=lambda link: page_of(link) != page_of(claimed), default=None)


@dataclass(frozen=True)
class Candidate:
    """A draft to be, with what it is to claim. What its finding does not say is its entry's."""

    sighting: Sighting
    finding: Found
    fingerprints: frozenset[str]


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Among equals the newest comes first, and then the source's own order holds."""

    def rank(candidate: Candidate) -> tuple[float, float]:
        published = candidate.sighting.entry.published
        return -candidate.finding.score, -published.timestamp() if published else 0

    return sorted(candidates, key=rank)


def _candidates(sighting: Sighting, findings: Sequence[Found], kind: str) -> Iterator[Candidate]:
    """`findings` are those in one entry, best first."""
    for finding in findings:
        fingerprints = _fingerprints(finding, sighting, kind.lower()) if finding.name else set()
        # The last to be saved claims the entry, which so stays new while any of them is waiting.
        if finding is findings[-1]:
            fingerprints.update(sighting.fingerprints.values())
        yield Candidate(sighting, finding, frozenset(fingerprints))


def _fingerprints(finding: Found, sighting: Sighting, kind: str) -> set[str]:
    url = finding.url or sighting.entry.url
    name = re.sub(r"\W", "", _LEGAL_FORM.sub("", fold(finding.name)))
    # Many jobs have one title, so a job is known only together with its page.
    found = {digest(kind, name, page_of(entries.without_session(url)) if kind == "job" else "")}
    if kind == "company" and _is_own_site(finding, sighting):
        found.add(digest("company domain", domain_of(url)))
    return found


def _is_own_site(finding: Found, sighting: Sighting) -> bool:
    """A newspaper's or a directory's domain, once claimed, would hide every company on it."""
    if finding.url is None:
        return False
    domain = domain_of(finding.url)
    label = domain.partition(".")[0].replace("-", "")
    words = re.findall(r"\w+", fold(finding.name))
    if words and (label.startswith(words[0]) or label in words) and len(words[0]) > 2:
        return True
    is_front_page = "/" not in page_of(finding.url).partition("?")[0]
    return is_front_page and domain != domain_of(sighting.entry.url)


@dataclass
class Scoring:
    candidates: list[Candidate] = field(default_factory=list)
    # Entries that the model has yet to see.
    undecided: list[Sighting] = field(default_factory=list)
    used_model: bool = False
    note: str | None = None


def reviews_digest(ctx: Context) -> str:
    return digest(*((each.draft_id, each.score, each.note) for each in ctx.feedback), length=6)


def score(
    ctx: Context, runtime: Runtime, config: DiscoveryConfig, fresh: Sequence[Sighting]
) -> Scoring:
    ranked = _ranked(ctx, runtime, fresh) if fresh else []
    if not runtime.model.is_set:
        return Scoring(ranked, note="no model is set")
    if not fresh:
        return Scoring(note=_NOTHING_NEW)
    # Verdicts are kept, so that an entry left in a feed is not paid for daily.
    agent = runtime.agent
    basis = (agent.goal, agent.instructions, agent.model, config.draft_type, config.min_score)
    cache = Cache(runtime, "verdicts", *basis)
    verdicts = dict(cache.values)
    shortlist = _shortlist(ctx, ranked, verdicts)[: max(SHORTLIST, 2 * config.max_drafts)]
    scoring, failed = Scoring(note=None if shortlist else _NOTHING_NEW), False
    try:
        for start in range(0, len(shortlist), ENTRIES_PER_CALL):
            if ctx.cancelled:
                break
            verdicts.update(_verdicts(ctx, config, shortlist[start : start + ENTRIES_PER_CALL]))
            scoring.used_model = True
    except NoAnswer as error:
        part = "partly " if scoring.used_model else ""
        scoring.note, failed = f"ranked {part}without the model: {error}", True
    finally:
        # Also on `TryAgain`, so that the next attempt does not pay again.
        keys = (each.sighting.key for each in ranked)
        cache.save({key: verdicts[key] for key in keys if key in verdicts} | verdicts)
    for each in ranked:
        if (verdict := verdicts.get(each.sighting.key)) is not None:
            findings = list(map(Found.model_validate, verdict.get("findings", ())))
            scoring.candidates += _candidates(each.sighting, findings, config.draft_type)
        else:
            scoring.undecided.append(each.sighting)
            scoring.candidates += [each] if failed else []
    return scoring


def _ranked(ctx: Context, runtime: Runtime, fresh: Sequence[Sighting]) -> list[Candidate]:
    from rota.handlers.discovery.ranking.rating import rate  # slow to import

    agent = runtime.agent
    ratings = rate([each.entry for each in fresh], agent.goal, agent.instructions, ctx.feedback)
    return best_first(
        Candidate(each, Found(entry=0, score=score, why=why), frozenset(each.fingerprints.values()))
        for each, (score, why) in zip(fresh, ratings, strict=True)
    )


def _shortlist(ctx: Context, ranked: list[Candidate], verdicts: JsonObject) -> list[Candidate]:
    """What the model has not seen and, if there is any, what it passed before a review."""
    reviews = reviews_digest(ctx)
    kept = [(each, verdicts.get(each.sighting.key)) for each in ranked]
    unjudged = [each for each, verdict in kept if verdict is None]
    stale = [each for each, verdict in kept if verdict and verdict["reviews"] != reviews]
    return unjudged + stale if unjudged else []


def _verdicts(
    ctx: Context, config: DiscoveryConfig, batch: list[Candidate]
) -> Iterator[tuple[str, JsonObject]]:
    """By each entry's key, the model's findings that pass, as they are stored."""
    judged = _judge(ctx, [each.sighting.entry for each in batch], config.draft_type)
    reviews = reviews_digest(ctx)
    for each, findings in zip(batch, judged, strict=True):
        passing = [
            finding.model_dump(exclude_defaults=True)
            for finding in findings or [_passed_over(each.finding, config.draft_type)]
            if config.passes(finding.score)
        ]
        yield each.sighting.key, {"reviews": reviews, "findings": passing} if passing else {}


def _passed_over(ranked: Found, draft_type: str) -> Found:
    if _is_extracted(draft_type):
        return Found(entry=0, score=0, why=f"The model found no {draft_type} in it.")
    return Found(entry=0, score=ranked.score, why=f"The model skipped it. {ranked.why}")

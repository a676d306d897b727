"""Scoring new entries: without a model always, and by the model where there is one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, Field

from rota.core.entities.draft import ACCEPTING_SCORE
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.text import shorten
from rota.durable.endings import NoAnswer
from rota.handlers.discovery.caches import Cache
from rota.handlers.discovery.entries import (
    MAX_SUMMARY_CHARACTERS,
    MAX_TITLE_CHARACTERS,
    FeedEntry,
    Sighting,
    absolute,
    domain_of,
    fold,
    host_of,
    page_of,
    phrase_form,
    without_session,
)
from rota.handlers.discovery.feeds import one_line, plain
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


def _judge(ctx: Context, entries: Sequence[FeedEntry], draft_type: str) -> list[list[Found]]:
    """For each entry, what the model found in it, best first."""
    extracting = _is_extracted(draft_type)
    data = {
        **_examples(ctx),
        "entries": [_shown(number, entry, extracting) for number, entry in enumerate(entries, 1)],
    }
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
        findings = try_asking(
            ctx.ask, task, data, Findings, max_tokens=200 + 200 * len(entries)
        ).candidates
    else:
        task = f"Score every one of the entries, by the number of its `entry`, {scale}"
        reply = try_asking(ctx.ask, task, data, Scores, max_tokens=200 + 80 * len(entries))
        findings = [Found(**each.model_dump()) for each in reply.candidates]
    judged: list[list[Found]] = [[] for _ in entries]
    for finding in sorted(findings, key=lambda finding: -finding.score):
        if 1 <= finding.entry <= len(entries):
            grounded = _grounded(finding, entries[finding.entry - 1], extracting)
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
    name = shorten(plain(finding.name), MAX_TITLE_CHARACTERS)
    if extracting:
        material = phrase_form(f"{entry.title} {entry.text} {entry.url} {' '.join(entry.links)}")
        words = phrase_form(name).split()
        # Half will do: models add "GmbH", or join a job's title to its employer.
        if not words or 2 * sum(f" {word} " in material for word in words) < len(words):
            return None
    return Found(
        entry=finding.entry,
        score=finding.score,
        why=shorten(plain(finding.why), MAX_WHY_CHARACTERS) or "Scored by the model.",
        name=name,
        url=_fetched_link(absolute(finding.url or ""), entry),
        summary=shorten(plain(finding.summary), MAX_SUMMARY_CHARACTERS),
    )


def _fetched_link(claimed: str | None, entry: FeedEntry) -> str | None:
    if claimed is None:
        return None
    on_host = [link for link in (entry.url, *entry.links) if host_of(link) == host_of(claimed)]
    return min(on_host, key=lambda link: page_of(link) != page_of(claimed), default=None)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    sighting: Sighting
    title: str
    url: str
    summary: str
    score: float
    why: str
    fingerprints: frozenset[str]


def _whole(sighting: Sighting, score: float, why: str) -> Candidate:
    """The entry itself."""
    return Candidate(
        sighting=sighting,
        title=sighting.entry.title,
        url=sighting.entry.url,
        summary=sighting.entry.summary,
        score=score,
        why=why,
        fingerprints=frozenset(sighting.fingerprints.values()),
    )


def _from_findings(
    sighting: Sighting, findings: Sequence[Found], draft_type: str
) -> list[Candidate]:
    """`findings` are the model's for one entry, best first."""
    candidates = [
        _extracted(sighting, each, draft_type.lower())
        if each.name
        else _whole(sighting, each.score, each.why)
        for each in findings
    ]
    # The last to be saved claims the entry, which so stays new while any of them is waiting.
    last = [
        replace(c, fingerprints=c.fingerprints.union(sighting.fingerprints.values()))
        for c in candidates[-1:]
    ]
    return candidates[:-1] + last


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Among equals the newest comes first, and then the source's own order holds."""

    def rank(candidate: Candidate) -> tuple[float, float]:
        published = candidate.sighting.entry.published
        return -candidate.score, -published.timestamp() if published else 0

    return sorted(candidates, key=rank)


def _extracted(sighting: Sighting, finding: Found, draft_type: str) -> Candidate:
    url = finding.url or sighting.entry.url
    name = re.sub(r"\W", "", _LEGAL_FORM.sub("", fold(finding.name)))
    # Many jobs have one title, so a job is known only together with its page.
    fingerprints = {
        digest(draft_type, name, page_of(without_session(url)) if draft_type == "job" else "")
    }
    if draft_type == "company" and _is_own_site(finding, sighting):
        fingerprints.add(digest("company domain", domain_of(url)))
    return Candidate(
        sighting=sighting,
        title=finding.name,
        url=url,
        summary=finding.summary or sighting.entry.summary,
        score=finding.score,
        why=finding.why,
        fingerprints=frozenset(fingerprints),
    )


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
        return Scoring(note="there was nothing new to score")
    return _Judge(ctx, runtime, config).score(ranked)


def _ranked(ctx: Context, runtime: Runtime, fresh: Sequence[Sighting]) -> list[Candidate]:
    from rota.handlers.discovery.ranking.rating import rate  # slow to import

    agent = runtime.agent
    ratings = rate([each.entry for each in fresh], agent.goal, agent.instructions, ctx.feedback)
    return best_first(_whole(each, *rating) for each, rating in zip(fresh, ratings, strict=True))


class _Judge:
    """Keeps the model's verdicts, so that an entry left in a feed is not paid for daily."""

    def __init__(self, ctx: Context, runtime: Runtime, config: DiscoveryConfig) -> None:
        self._ctx = ctx
        self._config = config
        self._reviews = reviews_digest(ctx)
        agent = runtime.agent
        basis = (agent.goal, agent.instructions, agent.model, config.draft_type, config.min_score)
        self._cache = Cache(runtime, "verdicts", *basis)
        self._verdicts: JsonObject = dict(self._cache.values)
        self._scoring = Scoring()

    def score(self, ranked: list[Candidate]) -> Scoring:
        scoring, failed = self._scoring, False
        shortlist = self._shortlist(ranked)
        try:
            for start in range(0, len(shortlist), ENTRIES_PER_CALL):
                if self._ctx.cancelled:
                    break
                self._ask(shortlist[start : start + ENTRIES_PER_CALL])
        except NoAnswer as error:
            part = "partly " if scoring.used_model else ""
            scoring.note, failed = f"ranked {part}without the model: {error}", True
        finally:
            # Also on `TryAgain`, so that the next attempt does not pay again.
            keys = (each.sighting.key for each in ranked)
            current = {key: self._verdicts[key] for key in keys if key in self._verdicts}
            self._cache.save(current | self._verdicts)
        if not shortlist:
            scoring.note = "there was nothing new to score"
        for each in ranked:
            if each.sighting.key in self._verdicts:
                scoring.candidates += self._recall(each)
            else:
                scoring.undecided.append(each.sighting)
                scoring.candidates += [each] if failed else []
        return scoring

    def _shortlist(self, ranked: list[Candidate]) -> list[Candidate]:
        """What the model has not seen and, if there is any, what it passed before a review."""
        verdicts = [(each, self._verdicts.get(each.sighting.key)) for each in ranked]
        unjudged = [each for each, verdict in verdicts if verdict is None]
        stale = [each for each, v in verdicts if v and v["reviews"] != self._reviews]
        size = max(SHORTLIST, 2 * self._config.max_drafts)
        return (unjudged + stale)[:size] if unjudged else []

    def _ask(self, batch: list[Candidate]) -> None:
        draft_type = self._config.draft_type
        judged = _judge(self._ctx, [each.sighting.entry for each in batch], draft_type)
        self._scoring.used_model = True
        for each, findings in zip(batch, judged, strict=True):
            passing = [
                finding.model_dump(exclude_defaults=True)
                for finding in findings or [self._passed_over(each)]
                if round(finding.score, 1) >= self._config.min_score
            ]
            verdict = {"reviews": self._reviews, "findings": passing} if passing else {}
            self._verdicts[each.sighting.key] = verdict

    def _passed_over(self, ranked: Candidate) -> Found:
        draft_type = self._config.draft_type
        if _is_extracted(draft_type):
            return Found(entry=0, score=0, why=f"The model found no {draft_type} in it.")
        return Found(entry=0, score=ranked.score, why=f"The model skipped it. {ranked.why}")

    def _recall(self, ranked: Candidate) -> list[Candidate]:
        kept = self._verdicts[ranked.sighting.key].get("findings", ())
        findings = [Found.model_validate(each) for each in kept]
        return _from_findings(ranked.sighting, findings, self._config.draft_type)

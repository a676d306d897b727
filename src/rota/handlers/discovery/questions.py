"""What discovery asks a model. Nothing in a reply is trusted beyond its words and its score."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from rota.core.entities.draft import ACCEPTING_SCORE
from rota.core.payloads import JsonObject
from rota.core.text import shorten
from rota.handlers.discovery.entry import MAX_SUMMARY_CHARACTERS, MAX_TITLE_CHARACTERS, Entry
from rota.handlers.discovery.links import absolute, host_of, page_of
from rota.handlers.discovery.markup import one_line, plain
from rota.handlers.discovery.words import phrase_form
from rota.sdk.context import Context
from rota.sdk.endings import NoAnswer
from rota.sdk.model import try_asking

MAX_QUERIES = 3
MAX_QUERY_CHARACTERS = 200
MAX_FINDINGS_IN_ENTRY = 5
MAX_WHY_CHARACTERS = 300
EXAMPLES_A_SIDE = 4
SHOWN_CHARACTERS = 600
SHOWN_LINKS = 5


class Queries(BaseModel):
    queries: list[str] = Field(min_length=1)


class Scored(BaseModel):
    entry: int
    score: float = Field(ge=0, le=10)
    why: str


class Scores(BaseModel):
    candidates: list[Scored] = Field(min_length=1)


class Finding(Scored):
    """A scored entry or, with a name, something that an entry tells of."""

    name: str = ""
    url: str | None = None
    summary: str = ""


class Findings(BaseModel):
    candidates: list[Finding]


def is_extracted(draft_type: str) -> bool:
    """Whether drafts are things that entries tell of, and not the entries themselves."""
    return draft_type.lower() in {"company", "person", "job"}


def write_queries(ctx: Context, draft_type: str) -> list[str]:
    last = ctx.previous_result
    data = {**_examples(ctx), "lastQueries": last.get("queries") if isinstance(last, dict) else []}
    task = (
        f"Write up to {MAX_QUERIES} short web search queries that would each find a new "
        f"{draft_type} that serves the goal. Take other angles than `lastQueries` did."
    )
    reply = try_asking(ctx, task, data, Queries, max_tokens=200)
    queries = dict.fromkeys(one_line(query)[:MAX_QUERY_CHARACTERS] for query in reply.queries)
    if usable := list(filter(None, queries))[:MAX_QUERIES]:
        return usable
    raise NoAnswer("the model wrote only blank queries")


def judge(ctx: Context, entries: Sequence[Entry], draft_type: str) -> list[list[Finding]]:
    """For each entry, what the model found in it, best first."""
    extracting = is_extracted(draft_type)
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
            ctx, task, data, Findings, max_tokens=200 + 200 * len(entries)
        ).candidates
    else:
        task = f"Score every one of the entries, by the number of its `entry`, {scale}"
        reply = try_asking(ctx, task, data, Scores, max_tokens=200 + 80 * len(entries))
        findings = [Finding(**each.model_dump()) for each in reply.candidates]
    judged: list[list[Finding]] = [[] for _ in entries]
    for finding in sorted(findings, key=lambda finding: -finding.score):
        if 1 <= finding.entry <= len(entries):
            grounded = _grounded(finding, entries[finding.entry - 1], extracting)
            judged[finding.entry - 1] += [grounded] if grounded else []
    if findings and not any(judged):
        raise NoAnswer("the model's reply was not about the entries that it was given")
    return [each[: MAX_FINDINGS_IN_ENTRY if extracting else 1] for each in judged]


def _shown(number: int, entry: Entry, with_links: bool) -> JsonObject:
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


def _grounded(finding: Finding, entry: Entry, extracting: bool) -> Finding | None:
    """The finding with only a link that the entry has; None if the entry does not name it."""
    name = shorten(plain(finding.name), MAX_TITLE_CHARACTERS)
    if extracting:
        material = phrase_form(f"{entry.title} {entry.text} {entry.url} {' '.join(entry.links)}")
        words = phrase_form(name).split()
        # Half will do: models add "GmbH", or join a job's title to its employer.
        if not words or 2 * sum(f" {word} " in material for word in words) < len(words):
            return None
    return Finding(
        entry=finding.entry,
        score=finding.score,
        why=shorten(plain(finding.why), MAX_WHY_CHARACTERS) or "Scored by the model.",
        name=name,
        url=_fetched_link(absolute(finding.url or ""), entry),
        summary=shorten(plain(finding.summary), MAX_SUMMARY_CHARACTERS),
    )


def _fetched_link(claimed: str | None, entry: Entry) -> str | None:
    if claimed is None:
        return None
    on_host = [link for link in (entry.url, *entry.links) if host_of(link) == host_of(claimed)]
    return min(on_host, key=lambda link: page_of(link) != page_of(claimed), default=None)

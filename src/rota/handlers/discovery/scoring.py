"""Scoring new entries: without a model always, and by the model where there is one and it works."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.handlers.discovery import questions
from rota.handlers.discovery.cache import Cache
from rota.handlers.discovery.candidates import Candidate, best_first, from_findings, whole
from rota.handlers.discovery.config import DiscoveryConfig
from rota.handlers.discovery.identity import Sighting
from rota.handlers.discovery.questions import Finding
from rota.sdk.context import Context
from rota.sdk.conversation import has_model
from rota.sdk.endings import NoAnswer

ENTRIES_PER_CALL = 10
# The model sees this many entries a run, or twice `max_drafts` if that is more.
SHORTLIST = 40


@dataclass
class Scoring:
    candidates: list[Candidate] = field(default_factory=list)
    # Entries that the model has yet to see.
    undecided: list[Sighting] = field(default_factory=list)
    used_model: bool = False
    note: str | None = None


def reviews_digest(ctx: Context) -> str:
    return digest(*((each.draft_id, each.score, each.note) for each in ctx.feedback), length=6)


def score(ctx: Context, config: DiscoveryConfig, fresh: Sequence[Sighting]) -> Scoring:
    ranked = _ranked(ctx, fresh) if fresh else []
    if not has_model(ctx):
        return Scoring(ranked, note="no model is set")
    if not fresh:
        return Scoring(note="there was nothing new to score")
    return _Judge(ctx, config).score(ranked)


def _ranked(ctx: Context, fresh: Sequence[Sighting]) -> list[Candidate]:
    from rota.handlers.discovery.ranking.rating import rate  # slow to import

    agent = ctx.owner
    ratings = rate([each.entry for each in fresh], agent.goal, agent.instructions, ctx.feedback)
    return best_first(whole(each, *rating) for each, rating in zip(fresh, ratings, strict=True))


class _Judge:
    """Keeps the model's verdicts, so that an entry left in a feed is not paid for daily."""

    def __init__(self, ctx: Context, config: DiscoveryConfig) -> None:
        self._ctx = ctx
        self._config = config
        self._reviews = reviews_digest(ctx)
        agent = ctx.owner
        basis = (agent.goal, agent.instructions, agent.model, config.draft_type, config.min_score)
        self._cache = Cache(ctx, "verdicts", *basis)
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
        judged = questions.judge(self._ctx, [each.sighting.entry for each in batch], draft_type)
        self._scoring.used_model = True
        for each, findings in zip(batch, judged, strict=True):
            passing = [
                finding.model_dump(exclude_defaults=True)
                for finding in findings or [self._passed_over(each)]
                if round(finding.score, 1) >= self._config.min_score
            ]
            verdict = {"reviews": self._reviews, "findings": passing} if passing else {}
            self._verdicts[each.sighting.key] = verdict

    def _passed_over(self, ranked: Candidate) -> Finding:
        draft_type = self._config.draft_type
        if questions.is_extracted(draft_type):
            return Finding(entry=0, score=0, why=f"The model found no {draft_type} in it.")
        return Finding(entry=0, score=ranked.score, why=f"The model skipped it. {ranked.why}")

    def _recall(self, ranked: Candidate) -> list[Candidate]:
        kept = self._verdicts[ranked.sighting.key].get("findings", ())
        findings = [Finding.model_validate(each) for each in kept]
        return from_findings(ranked.sighting, findings, self._config.draft_type)

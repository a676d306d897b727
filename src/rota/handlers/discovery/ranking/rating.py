"""Each entry's score from 0 to 10 against a goal and its reviews, and its reason in plain words.

Nothing is scaled to the batch's best, so in a batch that holds nothing relevant, nothing is.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from rota.core.entities.agent import ACCEPTING_SCORE, Feedback
from rota.handlers.discovery.entries import FeedEntry, words
from rota.handlers.discovery.ranking.similarity import Index, Language, Vectors, WordVectors, unit

_CLAUSE_END = re.compile(
    r"[.!?](?:\s|$)|[;\n()\u3002\uff0c\uff1b]|\b(?:but|unless|aber|mais|pero)\b"
    r"|,\s*(?=(?:and )?(?:prefer|only|just|focus|favou?r|include|especially)\b)",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:don.t|never|not(?! only| just)"
    r"|nothing|none|neither|without|except|other than|rather than|instead of|irrelevant"
    r"|(?:avoid|exclud|ignor|skip|omit|reject)(?:e|ed|ing|ped)?|(?:leave|filter) out"
    r"|kein\w*|nicht|ohne|sans|pas|aucune?|sauf|[eé]vit\w+|sin|excepto|senza|niente|n[aã]o|sem"
    r"|geen|zonder|\u0431\u0435\u0437|\u043d\u0435|\u043a\u0440\u043e\u043c\u0435)\b(?!-)"
    # Only where it opens a phrase: in mid-phrase it is as likely Portuguese for "in the".
    r"|(?:^|[,:\u2014-]|\b(?:and|with|please|y))\s*\bno\b(?!-)"
    r"|不要|不包括|排除|避免|除外|除く|以外|제외\w*",
    re.IGNORECASE,
)
_DOUBLE_NEGATION = re.compile(
    r"\b(?:do not|don.t|never) (?:miss|forget|skip|ignore|exclude)\b", re.IGNORECASE
)
# Words that tell the agent to look, and not what for.
_ERRAND = re.compile(
    # Only where they are verbs: "search engines" and "computer monitors" are topics.
    r"(?:(?:^|[,:]|\b(?:and|or|to|then|also|only|please|i|we|you|should|must|keep))\s*"
    r"(?:\b(?:find|discover|track|monitor|watch|follow|look|search|scout|collect|keep|identify"
    r"|include|show)(?:ing)?\b\s*)+)"
    r"|\b(?:prefer(?:red|ably)?|focus(?:ed|ing)?|favou?r|especially|want(?:ed)?|need(?:ed)?|please"
    r"|looking|including|interest(?:ed|ing)|of interest(?! rate)|relevant|useful|latest|recent"
    r"|best|good|news|articles?|story|stories|posts?|(?:any|every)?things?"
    r"|finden?|suchen?|bevorzug\w+|bitte|trouver?|chercher?|encontrar|buscar?)\b"
    r"|寻找|查找|关注|探す?",
    re.IGNORECASE,
)

# These were chosen on the benchmark's development topics.
RELEVANT = 0.3
BM25_WEIGHT, COVERAGE_WEIGHT, LIKED_TERMS_WEIGHT = 0.15, 0.5, 2
LEADERS, LEADERS_WEIGHT = 8, 3
# A rejected draft was near enough to the goal to be saved, so it says less than an approved one.
REJECTION_WEIGHT = 0.5

INSTRUCTION_WEIGHT = 0.5
# The batch's mean is taken as if it had this many more texts, or a few would cancel out.
SMALL_BATCH = 10

# Below this, a cosine is noise.
UNRELATED, NO_GOAL = 0.1, 0.6
# Relevance, and the score that it earns. 3 is the default `min_score`. What is unrelated is shown
# as 0, yet leaves room below for what the owner dislikes.
SCALE = {-2: 0, UNRELATED: 0.04, 0.2: 1, RELEVANT: 3, NO_GOAL: 5, 1.3: 8, 2.5: 9.5, 6: 10}
RULED_OUT = 0.25
TITLE_WEIGHT = 2
# The least that reviews must move an entry for its reason to name them.
NOTICEABLE = 0.06
WORDS_SHOWN, STRONGEST_SHOWN = 5, 3


_NO_TOPIC = NO_GOAL, "The goal names no topic to match."


@dataclass(frozen=True)
class Interests:
    """Lists of words, with their stop words, which tell their language."""

    goal: list[str]
    preferred: list[str]
    avoided: list[str]

    @classmethod
    def read(cls, goal: str, instructions: str) -> "Interests":
        asked, told = list(_clauses(goal)), list(_clauses(instructions))
        return cls(
            [word for liked, _ in asked for word in words(liked)],
            [word for liked, _ in told for word in words(liked)],
            [word for _, disliked in asked + told for word in words(disliked)],
        )


def plain_query(goal: str) -> str:
    """The goal as a search query, without the errand or what it rules out."""
    language = Language.of(words(goal))
    liked = " ".join(liked for liked, _ in _clauses(goal))
    return " ".join(part.strip(",:") for part in liked.split() if language.topics(words(part)))


def _clauses(text: str) -> Iterator[tuple[str, str]]:
    """Each clause as the part that asks for something and the part that rules something out."""
    any_language = Language(None)
    for clause in _CLAUSE_END.split(_DOUBLE_NEGATION.sub("", text)):
        before, *rest = (_ERRAND.sub(" ", part) for part in _NEGATION.split(clause))
        after = " ".join(rest)
        # "Consultancies are not relevant" names its subject first.
        if rest and not any_language.topics(words(after)):
            before, _, after = before.rpartition(",")
        yield before, after


class Similarity(NamedTuple):
    # For each text.
    values: Vectors
    # How much a word adds to it as a term, and by its meaning.
    by_term: Callable[[str], float]
    by_meaning: Callable[[str], float]


class RatingBatch:
    def __init__(
        self, bags: Sequence[Counter[str]], language: Language, more: Iterable[str]
    ) -> None:
        """`bags` have no stop words. `more` has the words of the goal and of the reviews."""
        self.index = Index(bags, language)
        self._bags = bags
        self._language = language
        self._embeddings = WordVectors(dict.fromkeys(chain(more, *bags)), language)
        self._vectors = np.stack([self._embeddings.of(each.elements()) for each in bags])
        self._mean = self._vectors.sum(axis=0) / (len(bags) + SMALL_BATCH)
        self._centred = self._vectors - self._mean

    def nearness(self, goal: Sequence[str], preferred: Sequence[str]) -> Similarity:
        """To the words of a goal and, less, to those that its instructions prefer."""
        term, embed = self._language.term, self._embeddings.of
        query = {term(word): INSTRUCTION_WEIGHT for word in preferred}
        query |= {term(word): 1 for word in goal}
        shares, worth = self.index.bm25(query)
        direction = unit(embed(goal) + INSTRUCTION_WEIGHT * embed(preferred))
        if self._language.is_english:
            coverage = self._embeddings.coverage(goal, self._bags)
            values = self._vectors @ direction + BM25_WEIGHT * shares + COVERAGE_WEIGHT * coverage
        else:
            values = np.where(shares > 0, RELEVANT + (1 - RELEVANT) * np.sqrt(shares), 0)
        return Similarity(
            values, lambda word: worth.get(word, 0), self._embeddings.along(direction)
        )

    def taste(self, reviewed: Sequence[Counter[str]], scores: Sequence[float]) -> Similarity:
        """Likeness to approved drafts, less likeness to rejected ones: Rocchio's feedback."""
        direction = np.zeros_like(self._mean)
        liking: defaultdict[str, float] = defaultdict(float)
        for text, weight in zip(reviewed, _review_weights(scores), strict=True):
            direction += weight * (self._embeddings.of(text.elements()) - self._mean)
            for term, share in self.index.vector(text).items():
                liking[term] += LIKED_TERMS_WEIGHT * weight * share
        values = self._centred @ direction + self.index.likeness(liking)
        term_of = self._language.term
        return Similarity(
            values, lambda word: liking.get(term_of(word), 0), self._embeddings.along(direction)
        )

    def likeness_to_leaders(self, relevance: Vectors) -> Vectors:
        """The batch's most relevant texts tell more of the topic than a goal's few words do."""
        leaders = np.argsort(-relevance, kind="stable")[:LEADERS]
        likeness = self._centred @ self._centred[leaders].T
        # No text vouches for itself.
        likeness[leaders, range(len(leaders))] = 0
        pull: Vectors = likeness @ relevance[leaders].clip(0) * (LEADERS_WEIGHT / LEADERS)
        return pull


def _review_weights(scores: Sequence[float]) -> list[float]:
    """Approvals add up to less than 1, and one alone counts for half. So do rejections, negated."""
    # The line runs just under the accepting score, which is itself mild praise.
    votes = [(score - ACCEPTING_SCORE + 0.5) / 4.5 for score in scores]
    praise = 1 + sum(vote for vote in votes if vote > 0)
    blame = 1 - sum(vote for vote in votes if vote < 0)
    return [vote / praise if vote > 0 else REJECTION_WEIGHT * vote / blame for vote in votes]


class Rating(NamedTuple):
    score: float
    why: str


def rate(
    entries: Sequence[FeedEntry],
    goal: str,
    instructions: str = "",
    feedback: Sequence[Feedback] = (),
) -> list[Rating]:
    """`entries` is not empty."""
    interests = Interests.read(goal, instructions)
    bags = [_bag(entry.title, entry.text, *entry.tags) for entry in entries]
    language = Language.of(interests.goal + interests.preferred, bags)
    wanted, preferred = language.topics(interests.goal), language.topics(interests.preferred)
    asked_for = language.terms(wanted + preferred)
    # Every draft was near the goal, so rejections alone are no case against the goal's own words.
    spared = set() if any(each.score >= ACCEPTING_SCORE for each in feedback) else asked_for
    reviewed = [_without(_bag(each.title, each.summary), language, spared) for each in feedback]
    bags = [_without(bag, language) for bag in bags]

    batch = RatingBatch(bags, language, chain(wanted, preferred, *reviewed))
    nearness = batch.nearness(wanted, preferred)
    taste = batch.taste(reviewed, [each.score for each in feedback])
    by_goal = nearness.values + batch.likeness_to_leaders(nearness.values + taste.values)
    # After "home batteries", "no car batteries" rules out cars and not batteries.
    avoided = language.terms(interests.avoided) - asked_for
    ruling_out = batch.index.forms(avoided)

    ratings = []
    for bag, near, liked in zip(bags, by_goal.tolist(), taste.values.tolist(), strict=True):
        relevance, why = _by_goal(bag, near, nearness) if wanted or preferred else _NO_TOPIC
        score = _score(relevance, liked)
        reasons = [why]
        if abs(liked) >= NOTICEABLE:
            reasons.append(_review_reason(bag, liked, taste))
        if ruled_out := [word for word in bag if word in ruling_out]:
            score *= RULED_OUT
            reasons.append(f"Mentions what is ruled out: {_listed(ruled_out)}.")
        ratings.append(Rating(score, " ".join(reasons)))
    return ratings


def _bag(title: str, *rest: str) -> Counter[str]:
    return Counter(words(title) * TITLE_WEIGHT + [word for part in rest for word in words(part)])


def _without(bag: Counter[str], language: Language, terms: Collection[str] = ()) -> Counter[str]:
    """Without stop words, or the words of these terms."""
    for word in [word for word in bag if not (term := language.term(word)) or term in terms]:
        del bag[word]
    return bag


def _score(relevance: float, liked: float) -> float:
    # Unrelated entries tie, so that the newest comes first.
    total = relevance + liked if relevance + liked > UNRELATED else min(liked, 0)
    return float(np.interp(total, list(SCALE), list(SCALE.values())))


def _by_goal(bag: Counter[str], relevance: float, nearness: Similarity) -> tuple[float, str]:
    if matches := sorted(filter(nearness.by_term, bag), key=nearness.by_term, reverse=True):
        # One word of the goal is enough, whatever the rest of the entry is about.
        least = RELEVANT + max(relevance, 0) / 100
        return max(relevance, least), f"Matches the goal: {_listed(matches)}."
    if relevance > UNRELATED and (near := _strongest(bag, nearness.by_meaning)):
        how = "Close" if relevance >= RELEVANT else "Somewhat close"
        return relevance, f"{how} to the goal in meaning: {_listed(near)}."
    return relevance, "Matches no word of the goal."


def _review_reason(bag: Counter[str], liked: float, taste: Similarity) -> str:
    side, sign = ("high", 1) if liked > 0 else ("low", -1)
    shown = _strongest(bag, taste.by_term, sign) or _strongest(bag, taste.by_meaning, sign)
    return f"Like drafts you scored {side}{': ' if shown else ''}{_listed(shown)}."


def _strongest(bag: Counter[str], pull: Callable[[str], float], sign: int = 1) -> list[str]:
    """The words that pull this way at least half as hard as the hardest, which is first."""
    pulls = {word: force for word in bag if (force := sign * pull(word)) > 0}
    ranked = sorted(pulls, key=pulls.__getitem__, reverse=True)
    return [word for word in ranked[:STRONGEST_SHOWN] if 2 * pulls[word] >= pulls[ranked[0]]]


def _listed(shown: Sequence[str]) -> str:
    return ", ".join(word[:40] for word in shown[:WORDS_SHOWN])

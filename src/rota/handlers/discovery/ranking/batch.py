"""A batch of texts, measured against a goal and against reviews on the scale of a cosine.

Nothing is scaled to the batch's best, so in a batch that holds nothing relevant, nothing is.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from rota.core.entities.draft import ACCEPTING_SCORE
from rota.handlers.discovery.ranking.embeddings import Embeddings, Vectors, unit
from rota.handlers.discovery.ranking.language import Language
from rota.handlers.discovery.ranking.terms import Index

# These were chosen on the benchmark's development topics.
RELEVANT = 0.3
BM25_WEIGHT, COVERAGE_WEIGHT, LIKED_TERMS_WEIGHT = 0.15, 0.5, 2
LEADERS, LEADERS_WEIGHT = 8, 3
# A rejected draft was near enough to the goal to be saved, so it says less than an approved one.
REJECTION_WEIGHT = 0.5

INSTRUCTION_WEIGHT = 0.5
# The batch's mean is taken as if it had this many more texts, or a few would cancel out.
SMALL_BATCH = 10


class Signal(NamedTuple):
    # For each text.
    values: Vectors
    # How much a word adds to it as a term, and by its meaning.
    by_term: Callable[[str], float]
    by_meaning: Callable[[str], float]


class Batch:
    def __init__(
        self, bags: Sequence[Counter[str]], language: Language, more: Iterable[str]
    ) -> None:
        """`bags` have no stop words. `more` has the words of the goal and of the reviews."""
        self.index = Index(bags, language)
        self._bags = bags
        self._language = language
        self._embeddings = Embeddings(dict.fromkeys(chain(more, *bags)), language)
        self._vectors = np.stack([self._embeddings.of(each.elements()) for each in bags])
        self._mean = self._vectors.sum(axis=0) / (len(bags) + SMALL_BATCH)
        self._centred = self._vectors - self._mean

    def nearness(self, goal: Sequence[str], preferred: Sequence[str]) -> Signal:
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
        return Signal(values, lambda word: worth.get(word, 0), self._embeddings.along(direction))

    def taste(self, reviewed: Sequence[Counter[str]], scores: Sequence[float]) -> Signal:
        """Likeness to approved drafts, less likeness to rejected ones: Rocchio's feedback."""
        direction = np.zeros_like(self._mean)
        liking: defaultdict[str, float] = defaultdict(float)
        for text, weight in zip(reviewed, _review_weights(scores), strict=True):
            direction += weight * (self._embeddings.of(text.elements()) - self._mean)
            for term, share in self.index.vector(text).items():
                liking[term] += LIKED_TERMS_WEIGHT * weight * share
        values = self._centred @ direction + self.index.likeness(liking)
        term_of = self._language.term
        return Signal(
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

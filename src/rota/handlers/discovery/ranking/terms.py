"""Comparing texts by the terms that they share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from math import hypot, log

import numpy as np

from rota.handlers.discovery.ranking.embeddings import Vectors
from rota.handlers.discovery.ranking.language import Language
from rota.handlers.discovery.words import fold

# BM25's usual constants.
K1, B = 1.2, 0.75
# `European` has `europ` at its start, and `Batteriespeicher` has `speich` within it.
SHORTEST_ROOT, LONGEST_ENDING = 5, 3
SHORTEST_COMPOUND_PART, SHORTEST_COMPOUND = 6, 12


class Index:
    """A batch of texts, each a count of its words."""

    def __init__(self, bags: Sequence[Counter[str]], language: Language) -> None:
        self._bags = bags
        self._term = language.term
        self._is_english = language.is_english
        self._vocabulary = {word: fold(word) for word in set[str]().union(*bags)}
        texts_with = Counter(term for each in bags for term in set(map(self._term, each)))
        # Never near 0, as BM25's own is: all the results of a search have the goal's words.
        self._rarity = cache(lambda term: log(1 + (len(bags) + 1) / (texts_with[term] or 1)))

    def forms(self, terms: Collection[str]) -> dict[str, str]:
        """Each word of the batch that is a form of one of these terms, with that term."""
        roots = {term for term in terms if len(term) >= SHORTEST_ROOT}
        parts = [term for term in terms if len(term) >= SHORTEST_COMPOUND_PART]
        found = {}
        for word, folded in self._vocabulary.items() if terms else ():
            # Other languages' stemmers miss some plurals, such as those of English loanwords.
            spellings = (word,) if self._is_english else (word, word.removesuffix("s"), f"{word}s")
            within = [term for term in map(self._term, spellings) if term in terms]
            within += [folded[:-n] for n in range(1, LONGEST_ENDING + 1) if folded[:-n] in roots]
            if len(folded) >= SHORTEST_COMPOUND:
                within += [part for part in parts if part in folded]
            if within:
                found[word] = within[0]
        return found

    def bm25(self, query: Mapping[str, float]) -> tuple[Vectors, dict[str, float]]:
        """Each text's share of the most that weighted terms could score, and each word's worth."""
        forms = self.forms(query)
        worth = {term: weight * self._rarity(term) for term, weight in query.items()}
        most = sum(worth.values()) or 1
        usual_length = sum(each.total() for each in self._bags) / len(self._bags) or 1
        shares = []
        for each in self._bags:
            counts: Counter[str] = Counter()
            for word in filter(forms.__contains__, each):
                counts[forms[word]] += each[word]
            half = K1 * (1 - B + B * each.total() / usual_length)
            shares.append(sum(worth[term] * n / (n + half) for term, n in counts.items()) / most)
        return np.array(shares, np.float32), {word: worth[term] for word, term in forms.items()}

    def vector(self, text: Counter[str]) -> dict[str, float]:
        """A text's terms, weighted by count and rarity, as a vector of length 1."""
        counts: defaultdict[str, int] = defaultdict(int)
        for word, count in text.items():
            counts[self._term(word)] += count
        weights = {term: self._rarity(term) * n / (n + K1) for term, n in counts.items()}
        length = hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}

    def likeness(self, weights: Mapping[str, float]) -> Vectors:
        """Each text's vector times these weights of terms."""
        if not weights:
            return np.zeros(len(self._bags), np.float32)
        vectors = map(self.vector, self._bags)
        sums = [sum(x * weights[t] for t, x in each.items() if t in weights) for each in vectors]
        return np.array(sums, np.float32)

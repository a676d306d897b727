"""Scores without a model: from the words of the goal, and from what reviews say of words."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import log, sqrt, tanh
from typing import NamedTuple

from rota.core.entities.draft import ACCEPTING_SCORE, Feedback
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.interests import Interests
from rota.handlers.discovery.words import fold, terms

# One word of the goal earns the default `min_score`. The top of the scale takes good reviews.
ANY_MATCH, FULL_MATCH, NO_GOAL = 3.0, 8.0, 5.0
# Shown as 0, yet leaves room below for what the owner dislikes.
NO_MATCH = 0.04
OUTSIDE_TITLE = 0.6
RULED_OUT = 0.25
# How soon reviews move a score to 10, or to 0. Chosen on the benchmark's development split.
REVIEW_GAIN = 6.0
SHORTEST_COMPOUND_PART = 6
TERMS_SHOWN = 5


class Rating(NamedTuple):
    score: float
    why: str


def rate(
    entries: Sequence[Entry], interests: Interests, feedback: Sequence[Feedback]
) -> list[Rating]:
    texts = [terms(" . ".join((entry.title, entry.text, *entry.tags))) for entry in entries]
    reviewed = [(terms(f"{each.title} . {each.summary}"), each.score) for each in feedback]
    rarity = _rarity(texts)
    taste = _taste(reviewed, interests)
    ratings = []
    for entry, text in zip(entries, texts, strict=True):
        score, reasons = _by_goal(entry, text, interests, rarity)
        pulls = {term: taste[term] * rarity[term] for term in text if term in taste}
        if pulls:
            pull = tanh(REVIEW_GAIN * sum(pulls.values()) / sqrt(len(text)))
            # Squared, so that one stray word in common moves little.
            score += pull * abs(pull) * (10 - score if pull > 0 else score)
            reasons += _review_reasons(pulls, text)
        if ruled_out := [word for term, word in text.items() if term in interests.avoided]:
            score *= RULED_OUT
            reasons.append(f"Mentions what is ruled out: {_listed(ruled_out)}.")
        ratings.append(Rating(score, " ".join(reasons)))
    return ratings


def _rarity(texts: Sequence[Iterable[str]]) -> defaultdict[str, float]:
    """From 1, for a term that one text has at most, down toward 0 for one that all have."""
    counts = Counter(term for text in texts for term in text)
    size = len(texts) + 1
    rarity = {term: log(1 + size / count) / log(1 + size) for term, count in counts.items()}
    return defaultdict(lambda: 1.0, rarity)


def _by_goal(
    entry: Entry, text: dict[str, str], interests: Interests, rarity: dict[str, float]
) -> tuple[float, list[str]]:
    if not interests.wanted:
        return NO_GOAL, ["The goal names no topic to match."]
    title = terms(entry.title)
    worth = {term: weight * rarity[term] for term, weight in interests.wanted.items()}
    found = _matches(worth, text)
    if not found:
        return NO_MATCH, ["Matches no word of the goal."]
    in_title = _matches(found, title)
    earned = sum(worth[term] * (1 if term in in_title else OUTSIDE_TITLE) for term in found)
    score = ANY_MATCH + (FULL_MATCH - ANY_MATCH) * sqrt(earned / sum(worth.values()))
    words = (found[term] for term in sorted(found, key=lambda term: -worth[term]))
    return score, [f"Matches the goal: {_listed(words)}."]


def _matches(wanted: Iterable[str], text: dict[str, str]) -> dict[str, str]:
    """Wanted terms with the word that has each: alone, or in one like `Batteriespeicher`."""
    compounds = [(fold(word), word) for word in text.values() if len(word) > 11]
    found: dict[str, str] = {}
    for term in wanted:
        if term in text:
            found[term] = text[term]
        elif len(term) >= SHORTEST_COMPOUND_PART:
            found.update((term, word) for folded, word in compounds if term in folded)
    return found


def _taste(
    reviewed: Sequence[tuple[dict[str, str], float]], interests: Interests
) -> dict[str, float]:
    """How much the owner likes each term, from -1 to 1. One review alone counts for half."""
    # The line runs just under the accepting score, which is itself mild praise.
    votes = [(text, (score - ACCEPTING_SCORE + 0.5) / 5.5) for text, score in reviewed]
    praise = sum(vote for _, vote in votes if vote > 0)
    blame = -sum(vote for _, vote in votes if vote < 0)
    sums: defaultdict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    for text, vote in votes:
        # Each side weighs the same in all, so that a term on every draft says nothing.
        own, other = (praise, blame) if vote > 0 else (blame, praise)
        balance = other / own if 0 < other < own else 1
        for term in text:
            # Every draft matched the goal, so rejections alone are no case against the goal.
            if praise or term not in interests.wanted:
                sums[term] += vote * balance
                counts[term] += 1
    return {term: total / (counts[term] + 1) for term, total in sums.items()}


def _review_reasons(pulls: dict[str, float], text: dict[str, str]) -> list[str]:
    strongest = sorted(pulls, key=lambda term: -abs(pulls[term]))
    least = max(abs(pulls[strongest[0]]) / 4, 0.02)
    sides = {
        "high": [text[term] for term in strongest if pulls[term] >= least],
        "low": [text[term] for term in strongest if pulls[term] <= -least],
    }
    return [
        f"Like drafts you scored {side}: {_listed(words)}."
        for side, words in sides.items()
        if words
    ]


def _listed(words: Iterable[str]) -> str:
    return ", ".join(word[:40] for word in list(dict.fromkeys(words))[:TERMS_SHOWN])

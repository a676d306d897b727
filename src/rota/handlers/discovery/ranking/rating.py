"""Each entry's score from 0 to 10, and its reason in plain words."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from rota.core.entities.draft import ACCEPTING_SCORE, Feedback
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.ranking.batch import RELEVANT, Batch, Signal
from rota.handlers.discovery.ranking.interests import Interests
from rota.handlers.discovery.ranking.language import Language
from rota.handlers.discovery.words import words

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


class Rating(NamedTuple):
    score: float
    why: str


def rate(
    entries: Sequence[Entry], goal: str, instructions: str = "", feedback: Sequence[Feedback] = ()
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

    batch = Batch(bags, language, chain(wanted, preferred, *reviewed))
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


def _by_goal(bag: Counter[str], relevance: float, nearness: Signal) -> tuple[float, str]:
    if matches := sorted(filter(nearness.by_term, bag), key=nearness.by_term, reverse=True):
        # One word of the goal is enough, whatever the rest of the entry is about.
        least = RELEVANT + max(relevance, 0) / 100
        return max(relevance, least), f"Matches the goal: {_listed(matches)}."
    if relevance > UNRELATED and (near := _strongest(bag, nearness.by_meaning)):
        how = "Close" if relevance >= RELEVANT else "Somewhat close"
        return relevance, f"{how} to the goal in meaning: {_listed(near)}."
    return relevance, "Matches no word of the goal."


def _review_reason(bag: Counter[str], liked: float, taste: Signal) -> str:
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

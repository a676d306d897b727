"""How much reviews improve ranking without a model: precision at 5, before and after."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from rota.core.entities.draft import ACCEPTING_SCORE, Feedback
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.interests import Interests
from rota.handlers.discovery.ranking import rate

REVIEWS, DRAWS, TOP = 8, 200, 5

Labelled = list[tuple[int, str]]


class Owner(NamedTuple):
    split: str
    goal: str
    headlines: Labelled


def read_owners() -> list[Owner]:
    owners = []
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("="):
            split, goal, _taste = line.removeprefix("= ").split(" | ")
            owners.append(Owner(split, goal, []))
        elif line[:1].isdigit():
            score, title = line.split(" ", 1)
            owners[-1].headlines.append((int(score), title))
    return owners


def precision(goal: str, reviewed: Labelled, unseen: Labelled) -> float:
    at = datetime(2027, 1, 4, tzinfo=UTC)
    feedback = [
        Feedback(draft_id="", title=title, url="", summary="", score=score, note="", at=at)
        for score, title in reviewed
    ]
    entries = [Entry(title=title, url="") for _, title in unseen]
    ratings = rate(entries, Interests.read(goal, ""), feedback)
    best = sorted(range(len(unseen)), key=lambda index: -ratings[index].score)[:TOP]
    return fmean(unseen[index][0] >= ACCEPTING_SCORE for index in best)


def measure(owner: Owner) -> list[float]:
    """Mean precision of a random order, of the goal alone, and of the goal with reviews."""
    random, draws = Random(0), []
    for _ in range(DRAWS):
        shuffled = random.sample(owner.headlines, len(owner.headlines))
        reviewed, unseen = shuffled[:REVIEWS], shuffled[REVIEWS:]
        chance = fmean(score >= ACCEPTING_SCORE for score, _ in unseen)
        before, after = (precision(owner.goal, known, unseen) for known in ([], reviewed))
        draws.append((chance, before, after))
    return [fmean(column) for column in zip(*draws, strict=True)]


def main() -> None:
    splits = defaultdict(list)
    print("random  goal  reviews")
    row = "{:6.2f} {:5.2f} {:8.2f}  {}".format
    for owner in read_owners():
        splits[owner.split].append(figures := measure(owner))
        print(row(*figures, f"{owner.split}: {owner.goal}"))
    for split, rows in splits.items():
        print(row(*map(fmean, zip(*rows, strict=True)), f"mean of {split}"))


if __name__ == "__main__":
    main()

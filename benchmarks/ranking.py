"""Discovery's ranking without a model, beside baselines, on public data with its own labels.

A task is a line `{id, source, goal, first, second}` of a `tasks-*.jsonl.gz` file, and an item of
either batch is `[title, text, relevant]`. docs/reference/figures.md gives the method.
"""

import argparse
import gzip
import json
import math
import re
import time
import timeit
from collections import Counter
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
from Stemmer import Stemmer

from benchmarks.report import seconds, table
from rota.core.entities.agent import Feedback
from rota.handlers.discovery.entries import FeedEntry
from rota.handlers.discovery.ranking.rating import rate

DATA = Path(__file__).parents[2] / "shared" / "ranking"
TOP, REVIEWS, TIMED, MIN_SCORE = 5, 10, 2000, 3


def read_tasks(folder):
    tasks = []
    for path in sorted(folder.glob("tasks-*.jsonl.gz")):
        with gzip.open(path) as lines:
            tasks += map(json.loads, lines)
    return tasks


def split(tasks):
    """Rota's constants were chosen on every other topic, starting with the first."""
    development = list(dict.fromkeys(task["id"] for task in tasks))[::2]
    return {
        "Held out": [task for task in tasks if task["id"] not in development],
        "Development": [task for task in tasks if task["id"] in development],
    }


def rota(goal, items, reviewed):
    blank = {"draft_id": "", "url": "", "note": "", "at": datetime(2027, 1, 4, tzinfo=UTC)}
    feedback = [
        Feedback(title=title, summary=text, score=9 if relevant else 1, **blank)
        for title, text, relevant in reviewed
    ]
    entries = [FeedEntry(title=title, text=text, url="") for title, text, _ in items]
    return [rating.score for rating in rate(entries, goal, "", feedback)]


def texts(items):
    return [f"{title} {text}" for title, text, _ in items]


def rocchio(reviewed):
    """The weight of each review in the query, in the textbook's proportions."""
    sides = Counter(relevant for *_, relevant in reviewed)
    return [(0.75 if relevant else -0.15) / sides[relevant] for *_, relevant in reviewed]


def bm25(goal, items, reviewed):
    stemmer = Stemmer("english")
    [query, *bags] = (
        Counter(stemmer.stemWords(re.findall(r"\w+", text.lower())))
        for text in (goal, *texts(items), *texts(reviewed))
    )
    bags, examples = bags[: len(items)], bags[len(items) :]
    for example, weight in zip(examples, rocchio(reviewed), strict=True):
        query.update(dict.fromkeys(example, weight))
    having = Counter(term for bag in bags for term in bag)
    idf = {term: math.log(1 + (len(bags) - n + 0.5) / (n + 0.5)) for term, n in having.items()}
    usual = fmean(bag.total() for bag in bags)
    return [
        sum(query[t] * idf[t] * n / (n + 0.3 + 0.9 * bag.total() / usual) for t, n in bag.items())
        for bag in bags
    ]


@cache
def library():
    """WordLlama's own code on its packaged files, which its `load` would pass over for a hub's."""
    import wordllama
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer
    from wordllama.inference import WordLlamaInference

    folder = Path(wordllama.__file__).parent
    [weights] = load_file(folder / "weights/l2_supercat_256.safetensors").values()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizers/l2_supercat_tokenizer_config.json"))
    return WordLlamaInference(weights.astype(np.float32), wordllama.Config.l2_supercat, tokenizer)


def embed(every):
    # In batches, or each text is padded to the longest of all.
    parts = [library().embed(every[n : n + 64], norm=True) for n in range(0, len(every), 64)]
    return np.concatenate(parts)


def embeddings(goal, items, reviewed):
    vectors = embed([goal, *texts(items), *texts(reviewed)])
    query = vectors[0] + np.array(rocchio(reviewed)) @ vectors[1 + len(items) :]
    return vectors[1 : 1 + len(items)] @ query


def z_scores(values):
    return (values - np.mean(values)) / (np.std(values) or 1)


def both(goal, items, reviewed):
    """Scores that are relative to the batch, and so cannot say that nothing in it is relevant."""
    vectors = embed([goal, *texts(items), *texts(reviewed)])
    vectors -= vectors[1 : 1 + len(items)].mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    [query], batch, examples = np.split(vectors, [1, 1 + len(items)])
    scores = z_scores(batch @ query) + 0.3 * z_scores(np.array(bm25(goal, items, ())))
    scores += 0.5 * z_scores(batch @ batch[np.argsort(-scores)[:8]].mean(axis=0))
    return scores + z_scores(batch @ (np.array(rocchio(reviewed)) @ examples))


RANKERS = {
    "BM25 on Snowball stems, with Rocchio feedback": bm25,
    "WordLlama's cosine, with Rocchio feedback": embeddings,
    "Both, centred on the batch, with its best eight as feedback": both,
    "Rota": rota,
}


def best(ranker, goal, items, reviewed=()):
    scores = ranker(goal, items, reviewed)
    return [items[index] for index in sorted(range(len(items)), key=lambda index: -scores[index])]


def precision(ranker, tasks):
    """Mean precision at 5 by the goal alone, and after the first batch's top ten are reviewed."""
    alone, taught = [], []
    for task in tasks:
        reviewed = best(ranker, task["goal"], task["first"])[:REVIEWS]
        for found, known in ((alone, ()), (taught, reviewed)):
            found += [item[2] for item in best(ranker, task["goal"], task["second"], known)[:TOP]]
    return fmean(alone), fmean(taught)


def passing(tasks):
    """The shares of entries that reach the default `min_score`."""
    shares = {"relevant": [], "the same batches without those": [], "another source's": []}
    for task in tasks:
        goal, items = task["goal"], task["second"]
        rest = [item for item in items if not item[2]]
        other = next(each for each in tasks if each["source"] != task["source"])["second"]
        scored = zip(items, rota(goal, items, ()), strict=True)
        relevant = [score for item, score in scored if item[2]]
        batches = (relevant, rota(goal, rest, ()), rota(goal, other, ()))
        for found, scores in zip(shares.values(), batches, strict=True):
            found += [round(score, 1) >= MIN_SCORE for score in scores]
    return {name: fmean(found) for name, found in shares.items()}


def cpu_time(ranker, tasks):
    """The least of three rankings with ten reviews, once the model is loaded."""
    items = list({item[0]: item for task in tasks for item in task["second"]}.values())[:TIMED]
    ranking = partial(ranker, tasks[0]["goal"], items, items[:REVIEWS])
    return min(timeit.repeat(ranking, timer=time.process_time, repeat=3, number=1))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranking", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    folder = parser.parse_args().folder
    if not (tasks := read_tasks(folder)):
        print(f"Skipped: {folder} has no tasks-*.jsonl.gz. The data is not part of the project.")
        return
    splits = split(tasks)
    rows = []
    for name, ranker in RANKERS.items():
        row = {"Precision at 5: the goal alone, after ten reviews": name}
        figures = {part: precision(ranker, some) for part, some in splits.items()}
        figures["All"] = [
            fmean(column, [len(some) for some in splits.values()])
            for column in zip(*figures.values(), strict=True)
        ]
        row |= {part: "{:.3f}, {:.3f}".format(*pair) for part, pair in figures.items()}
        rows.append(row | {f"CPU for {TIMED:,} entries": seconds(cpu_time(ranker, tasks))})
    print(table(rows))
    print(f"\nEntries of the held-out topics that score {MIN_SCORE} or more:")
    for name, share in passing(splits["Held out"]).items():
        print(f"{share:6.1%}  {name}")


if __name__ == "__main__":
    main()

"""Simulate worlds until they have named enough slots, replay one, or break the protocol's rules."""

import argparse
import os
import sys
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from itertools import count

from tests.simulation.arriving import simulate_arriving
from tests.simulation.bursting import simulate_bursting
from tests.simulation.families import simulate_families
from tests.simulation.metering import simulate_metering
from tests.simulation.rules import all_rules, catch
from tests.simulation.sharing import simulate_sharing
from tests.simulation.spending import simulate_asking, simulate_spending
from tests.simulation.world import simulate

RULES = all_rules()
WORLDS = (
    simulate_asking,
    simulate_spending,
    simulate_metering,
    simulate_families,
    simulate_sharing,
    simulate_arriving,
    simulate_bursting,
    simulate,
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--slots", type=int, default=1, help="default: one seed")
    parser.add_argument("--seed", type=int, help="of the first world; the others count up from it")
    parser.add_argument("--break", dest="rule", choices=[*RULES, "all"], metavar="RULE|all")
    parser.add_argument("--show", metavar="ACTION", help="print each commit to it, such as a0")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.processes < 1 or options.slots < 1:
        parser.error("--slots and --processes should be at least 1")
    processes = (
        1 if options.show or (options.slots == 1 and not options.rule) else options.processes
    )
    with ProcessPoolExecutor(processes) as pool:
        if options.rule:
            return _break(pool, [*RULES] if options.rule == "all" else [options.rule], options)
        return _run(_worlds(pool, processes, options), options.slots)


def _worlds(pool, processes, options):
    """In order of seed, so that the totals do not depend on the number of processes."""
    pending = deque()
    for seed in count(options.seed or 0):
        for world in WORLDS:
            pending.append(pool.submit(world, seed, options.show))
        while len(pending) >= 4 * processes - 3:
            yield pending.popleft().result()


def _run(worlds, slots):
    began, counts, faults, most_writes = time.monotonic(), Counter(), Counter(), 0
    for result in worlds:
        counts += result.counts + Counter(worlds=1, violations=bool(result.violation))
        faults += result.faults
        most_writes = max(most_writes, result.most_writes)
        if result.violation:
            print(f"--seed {result.seed}: {result.violation}", flush=True)
        if counts["worlds"] % 10 == 0:
            print(f"{counts['slots']:,} slots so far", file=sys.stderr)
        if counts["slots"] >= slots or (slots == 1 and counts["worlds"] == len(WORLDS)):
            break
    for title, numbers in (("Seen", counts), ("Faults", faults)):
        print(title, *(f"{n:>12,}  {name}" for name, n in sorted(numbers.items())), sep="\n")
    print(f"The largest commit had {most_writes} writes. Trace of the last world: {result.trace}")
    took = time.monotonic() - began
    print(f"{counts['slots']:,} slots, {counts['violations']} violations, {took:.0f} s")
    return int(counts["violations"] > 0)


def _break(pool, names, options):
    futures = {name: pool.submit(catch, name, options.seed, options.show) for name in names}
    for name, future in futures.items():
        result = future.result()
        verdict = f"--seed {result.seed}: {result.violation}" if result else "NOT CAUGHT"
        print(f"{name:<38}{verdict}", flush=True)
    return int(not all(future.result() for future in futures.values()))


if __name__ == "__main__":
    sys.exit(main())

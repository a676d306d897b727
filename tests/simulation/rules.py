"""Patching a rule out, and finding a world in which that is caught."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from itertools import count, islice
from typing import NamedTuple
from unittest.mock import patch

from tests.simulation.world import is_durable, simulate

_MOST_WORLDS = 100
_RULES = {}


class Rule(NamedTuple):
    patches: Callable[[], list]
    # The check that is meant to catch it, and a world in which it soon does.
    check: str
    seed: int
    world: Callable


def breaks(check, seed=0, world=simulate):
    def register(patches):
        _RULES[patches.__name__.replace("_", "-")] = Rule(patches, check, seed, world)

    return register


def all_rules():
    for part in ("", "_budgets", "_bursts", "_children", "_events", "_meter", "_pools"):
        import_module(f"tests.simulation.broken{part}")
    return _RULES


def catch(name, seed=None, show=None):
    """The first world, from `seed` on, in which the rule's check fails without it; or None."""
    rule = all_rules()[name]
    first = rule.seed if seed is None else seed
    with ExitStack() as stack:
        for each in rule.patches():
            stack.enter_context(each)
        alike = (seed for seed in count(first) if is_durable(seed) == is_durable(rule.seed))
        results = (rule.world(seed, show) for seed in islice(alike, _MOST_WORLDS))
        failed = (result for result in results if result.violation)
        return next((result for result in failed if result.violation.check == rule.check), None)


def around(owner, name, wrapper):
    """Have `wrapper` take a function's calls, with the function as its first argument."""
    real = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **options: wrapper(real, *args, **options))

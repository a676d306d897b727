"""Which saved step a call is. A replay never guesses: where it cannot tell, the run stops."""

import gc
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping

from rota.core.entities.step import Identity, Step, StepKind, ancestors_of, parent_of
from rota.core.entities.transcript import CallRecord
from rota.core.limits import MAX_STEPS
from rota.durable.identity import Reading

_Labels = tuple[str, ...]
_LOOPED: list[Iterable[object]] = [[0], (0,), {0}, {0: 0}, {0: 0}.values(), {0: 0}.items()]
_ITERATORS = {type(iter(each)) for each in _LOOPED}


class Past:
    """What a run has saved, and how much of that this call of its handler has met."""

    def __init__(self, saved: Mapping[str, Step]) -> None:
        self.saved: dict[str, Step] = {}
        self._paths: dict[tuple[str, StepKind, str], list[str]] = defaultdict(list)
        self._parents: set[str] = set()
        self.changed: set[str] = set()
        self.names: set[str] = set()
        self.calls: list[CallRecord] = []
        for path, step in sorted(saved.items(), key=lambda each: each[1].order):
            self.add(path, step)
        # The handler comes to a question about its budget only while that is spent.
        saved = {path: step for path, step in saved.items() if not step.top_up}
        # What is inside a step with a result, or with a failure to replay, is not met by itself.
        done = {path for path, step in saved.items() if step.finished_at or step.failures}
        # Children are at work from the moment that their step is saved.
        done |= {path for path, step in saved.items() if step.batch}
        self.unmet = {path for path in done if done.isdisjoint(ancestors_of(path))}
        # By scope, the path of the latest wait within it that was made with nothing else under way.
        self._waits = {
            scope: path
            for path, step in self.saved.items()
            if step.kind != "step" and not step.crowded
            for scope in ("", *ancestors_of(path))
        }
        self.met: set[str] = set()
        self.is_format_2 = any(not s.identity and s.kind != "sleep" for s in saved.values())
        # A loop was midway, and now goes in another order, as one over a set does.
        self.is_reordered = False

    def add(self, path: str, step: Step) -> None:
        if path not in self.saved:
            self._paths[parent_of(path), step.kind, step.name].append(path)
            self.names.add(step.name)
            self._parents.update(ancestors_of(path))
        self.calls += step.calls[len(self.saved[path].calls) if path in self.saved else 0 :]
        self.saved[path] = step
        self.changed.update(step.identity.changed if step.identity else ())

    def meet(self, path: str) -> None:
        self.met.add(path)
        self.unmet.discard(path)

    def paths(self, scope: str, kind: StepKind, name: str) -> list[str]:
        return self._paths.get((scope, kind, name), [])

    def has_steps_inside(self, path: str) -> bool:
        return path in self._parents

    def is_settled(self, path: str) -> bool:
        """Whether it had finished before a wait that the handler has yet to come back to."""
        step, wait = self.saved[path], self._waits.get(parent_of(path))
        is_ahead = wait is not None and wait not in self.met
        return step.settled or (is_ahead and step.order < self.saved[wait or ""].order)


class Namesakes:
    """The saved steps of one name in one scope that no call has yet been taken for."""

    def __init__(self, past: Past, paths: list[str]) -> None:
        self._past = past
        self._left: dict[str, Identity] = {}
        self._by_key: dict[object, deque[str]] = defaultdict(deque)
        self._label_sets: set[tuple[frozenset[str], _Labels]] = set()
        self._is_looped: dict[str, bool] = {}
        # A field is its class's wherever it is met, but a variable is only this step's.
        identities = filter(None, (past.saved[path].identity for path in paths))
        self._changed = {label for identity in identities for label in identity.changed}
        for path in reversed(paths):
            self.put_back(path)

    def put_back(self, path: str) -> None:
        if identity := self._past.saved[path].identity:
            self._left[path] = identity
            labels = tuple(sorted(filter(self._is_steady, identity.facts)))
            self._label_sets.add((_shape(identity), labels))
            for key in (identity.exact, *_loose_keys(identity, labels, is_fresh=True)):
                self._by_key[key, identity.code].appendleft(path)
                self._by_key[key].appendleft(path)

    def take(self, reading: Reading) -> str | None:
        """The path of the step that this call is, if it is one of them."""
        if not self._left:
            return None
        identity = reading.identity
        for key in self._keys(reading):
            path = self._first((key, identity.code))
            if path is None and (path := self._first(key)) and not self._is_edited(path, reading):
                path = None
            if path:
                del self._left[path]
                return path
        return None

    def take_any(self, reading: Reading, *, crowded: bool) -> str | None:
        """For a poll, whose check may hold a token that is new each time."""
        saved = self._past.saved
        paths = (each for each in reversed(self._left) if not (crowded and saved[each].finished_at))
        if (path := next(paths, None)) is None or self._is_in_a_loop(reading):
            return None
        del self._left[path]
        return path

    def objection(self, reading: Reading, *, crowded: bool) -> str | None:
        """What differs, if a call that is none of these should have been one."""
        past, identity = self._past, reading.identity
        # The earliest step was put back last.
        earliest = next((path for path in reversed(self._left) if path in past.unmet), None)
        if earliest is None or past.is_reordered:
            return None
        is_reshaped = all(shape != _shape(identity) for shape, _ in self._label_sets)
        was_next = is_reshaped and not (crowded or past.saved[earliest].crowded)
        if not (was_next or past.is_settled(earliest)):
            return None
        past.is_reordered = self._is_in_a_loop(reading)
        return None if past.is_reordered else self._difference(self._left[earliest], identity)

    def _difference(self, old: Identity, new: Identity) -> str:
        if added := sorted(_shape(new) - _shape(old)):
            return f"it now also has {', '.join(added)}"
        if dropped := sorted(_shape(old) - _shape(new)):
            return f"it no longer has {', '.join(dropped)}"
        labels = filter(self._is_steady, old.facts)
        other = [label for label in labels if old.facts[label] != new.facts.get(label)]
        return f"it has another value of {', '.join(other[:3]) or 'a time or a function'}"

    def _keys(self, reading: Reading) -> Iterator[object]:
        identity = reading.identity
        yield identity.exact
        for shape, labels in sorted(self._label_sets, key=lambda each: each[1]):
            if shape == _shape(identity):
                yield from _loose_keys(identity, labels, is_fresh=reading.is_fresh)

    def _first(self, key: object) -> str | None:
        paths = self._by_key.get(key)
        while paths and paths[0] not in self._left:
            paths.popleft()
        return paths[0] if paths else None

    def _is_steady(self, label: str) -> bool:
        variable, _, field = label.partition(": ")
        return field not in self._past.changed and variable not in self._changed

    def _is_edited(self, path: str, reading: Reading) -> bool:
        """Whether another function with the same values is a deploy's doing, and no sibling."""
        if self._past.saved[path].crowded and not self._past.is_settled(path):
            return False
        if (code := reading.identity.code) not in self._is_looped:
            own = set(map(id, filter(callable, [reading.function, *reading.values().values()])))
            self._is_looped[code] = any(id(each) in own for items in _loops() for each in items)
        return not self._is_looped[code]

    def _is_in_a_loop(self, reading: Reading) -> bool:
        """Whether a loop has come to a new item, and has a saved step's item still to come."""
        known = {fact for identity in self._left.values() for fact in identity.facts.items()}

        def is_saved(name: str, value: object) -> bool:
            facts = reading.with_only(name, value).facts.items()
            return all(fact in known for fact in facts if self._is_steady(fact[0]))

        loops = _loops()
        return any(
            is_saved(name, other)
            for name, value in reading.values().items()
            for items in loops
            if any(each is value for each in items) and not is_saved(name, value)
            for other in items[:MAX_STEPS]
        )


def _shape(identity: Identity) -> frozenset[str]:
    return frozenset(label for label in identity.facts if ": " not in label)


def _loose_keys(identity: Identity, labels: _Labels, *, is_fresh: bool) -> list[object]:
    """Without what bodies change; and then, after a new reading of the clock, without times."""
    facts = labels, tuple(map(identity.facts.get, labels))
    return [(facts, identity.times), *[(facts, None)] * (is_fresh and bool(identity.times))]


def _loops() -> list[list[object]]:
    """The items of each loop under way. This searches the heap, so it is a last resort."""
    iterators = (each for each in gc.get_objects() if type(each) in _ITERATORS)
    collections = (each for iterator in iterators for each in gc.get_referents(iterator))
    return [
        [*each, *each.values()] if isinstance(each, dict) else list(each)
        for each in collections
        if isinstance(each, Collection)
    ]

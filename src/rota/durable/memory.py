"""Memory from inside a run: a mapping whose changes belong to the step that makes them.

A value is handed out as it is, so that `memory["seen"].append(id)` works. Such a change is found
by comparing the value with its JSON, and counts as made where the value was last handed out.
"""

import json
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from threading import RLock
from typing import Any, NoReturn

from rota.core.entities.memory import Edit, Edits, Whose, check_size, difference, text_of
from rota.core.entities.step import MemoryChanges, Step
from rota.core.limits import MAX_MEMORY_BYTES, MAX_MEMORY_KEY_CHARACTERS
from rota.core.payloads import check_json, size_of, to_json
from rota.core.secrets import hide, restore, strike
from rota.core.values import replace
from rota.durable.scopes import Scope
from rota.ports.host import Host

# By key, the new value as JSON text, or None for a key that is deleted.
Changes = dict[str, str | None]
_WORTH_A_DIFFERENCE = 256


class Memory(MutableMapping[str, Any]):
    def __init__(self, whose: Whose, memories: "Memories") -> None:
        self._whose = whose
        self._memories = memories
        self._lock = memories.lock
        self._first = {key: to_json(value) for key, value in memories.recall(whose).items()}
        self._texts = dict(self._first)
        self._size = 1 + sum(_size(key, text) for key, text in self._texts.items())
        self._values: dict[str, Any] = {}
        # For each list or dict that has been handed out, the scope that may be changing it.
        self._holders: dict[str, Scope] = {}
        # For each step under way, what the keys that it has changed held before.
        self._before: dict[Scope, Changes] = {}
        self._writers: dict[str, Scope] = {}
        # Steps side by side may be replayed in another order than they finished in.
        self._orders: dict[str, int] = {}

    def __getitem__(self, key: str) -> Any:
        with self._lock:
            if key not in self._values:
                self._values[key] = json.loads(self._texts[key])
            self._hand(key, self._memories.scope())
            return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not 0 < len(key) <= MAX_MEMORY_KEY_CHARACTERS:
            limit = f"text of 1 to {MAX_MEMORY_KEY_CHARACTERS} characters"
            raise ValueError(f"a key of memory should be {limit}, not {repr(key)[:80]}")
        with self._lock:
            text, scope = self._checked(key, value), self._memories.scope()
            # A tuple comes back as a list, now as in the next run.
            self._values[key] = value if (stored := json.loads(text)) == value else stored
            self._holders.pop(key, None)
            self._note(key, text, scope)
            self._hand(key, scope)

    def __delitem__(self, key: str) -> None:
        with self._lock:
            if key not in self._texts:
                raise KeyError(key)
            self._note(key, None, self._memories.scope())

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._texts))

    def __len__(self) -> int:
        return len(self._texts)

    def __contains__(self, key: object) -> bool:
        return key in self._texts

    def __repr__(self) -> str:
        return repr(dict(self))

    def pass_on(self, giver: Scope, taker: Scope) -> None:
        for key in [key for key, holder in self._holders.items() if holder is giver]:
            self._hand(key, taker)

    def changes_in(self, scope: Scope, parent: Scope) -> Changes:
        self.pass_on(scope, parent)
        return {key: self._texts.get(key) for key in self._before.get(scope, ())}

    def undo(self, scope: Scope, parent: Scope) -> None:
        self.pass_on(scope, parent)
        for key, text in self._before.pop(scope, {}).items():
            # A step beside this one may have changed it since.
            if self._writers[key].path.startswith(scope.path):
                self._put(key, text, parent)

    def keep(self, scope: Scope, parent: Scope) -> None:
        self.pass_on(scope, parent)
        self._before[parent] = self._before.pop(scope, {}) | self._before.get(parent, {})

    def replay(self, changes: Changes, order: int, scope: Scope) -> None:
        for key, text in changes.items():
            if order > self._orders.get(key, 0):
                self._orders[key] = order
                self._put(key, text, scope)

    def edits(self) -> Edits:
        for key in list(self._holders):
            self._settle(key)
        keys = self._first | self._texts
        edits = {key: Edit(self._first.get(key), self._texts.get(key)) for key in keys}
        return {key: edit for key, edit in edits.items() if edit.before != edit.after}

    def _hand(self, key: str, scope: Scope) -> None:
        if isinstance(self._values[key], list | dict):
            if self._holders.get(key, scope) is not scope:
                self._settle(key)
            self._holders[key] = scope

    def _settle(self, key: str) -> None:
        """Note a change that has been made in place."""
        value = self._values[key]
        try:
            if _text_or_none(value) != self._texts[key]:
                self._note(key, self._checked(key, value), self._holders[key])
        except ValueError as error:
            del self._values[key], self._holders[key]
            self._memories.fail(str(error))

    def _checked(self, key: str, value: object) -> str:
        try:
            check_json({key: value}, MAX_MEMORY_BYTES)
        except ValueError as error:
            raise ValueError(f"{key!r} cannot be remembered: it {error}") from None
        text = to_json(value)
        check_size(self._whose, self._size - _size(key, self._texts.get(key)) + _size(key, text))
        return text

    def _note(self, key: str, text: str | None, scope: Scope) -> None:
        old = self._texts.get(key)
        self._before.setdefault(scope, {}).setdefault(key, old)
        self._writers[key] = scope
        self._size += _size(key, text) - _size(key, old)
        if text is not None:
            self._texts[key] = text
            return
        for held in (self._texts, self._values, self._holders):
            held.pop(key, None)

    def _put(self, key: str, text: str | None, scope: Scope) -> None:
        """In place, since the handler may hold the list or dict under a name of its own."""
        old, new = self._values.get(key), json.loads(text or "null")
        if isinstance(old, list) and isinstance(new, list):
            old[:] = new
        elif isinstance(old, dict) and isinstance(new, dict):
            old.clear()
            old.update(new)
        else:
            self._values.pop(key, None)
            self._holders.pop(key, None)
        self._note(key, text, scope)


class Memories:
    """The memories that one invocation has opened, and their part in its steps."""

    def __init__(
        self, host: Host, scope: Callable[[], Scope], fail: Callable[[str], NoReturn]
    ) -> None:
        self.scope, self.fail, self.lock = scope, fail, RLock()
        self._host = host
        # Of the latest changes that a step of the run has saved.
        self._order = 0
        self._steps: Mapping[str, Step] = {}
        # By its largest key, the path of the latest saved step that changed it, and that change.
        self._latest: dict[str, tuple[str, str]] = {}
        self._unsaved: dict[int, tuple[MemoryChanges, str, str]] = {}
        self._open: dict[Whose, Memory] = {}

    def of(self, whose: Whose) -> Memory:
        with self.lock:
            if whose not in self._open:
                self._open[whose] = Memory(whose, self)
            return self._open[whose]

    def recall_steps(self, steps: Mapping[str, Step]) -> None:
        self._steps = steps
        self._order = max((step.memory.order for step in steps.values() if step.memory), default=0)

    def recall(self, whose: Whose) -> dict[str, Any]:
        return self._host.memory.read(whose)

    def pin(self) -> None:
        if self._open:
            self._host.memory.pin()

    def lend(self, parent: Scope, scope: Scope) -> None:
        """Before a step's body, whose changes are then either kept or undone."""
        with self.lock:
            for memory in self._open.values():
                memory.pass_on(parent, scope)

    def keep(self, scope: Scope, parent: Scope) -> None:
        with self.lock:
            for memory in self._open.values():
                memory.keep(scope, parent)

    def undo(self, scope: Scope, parent: Scope) -> None:
        with self.lock:
            for memory in self._open.values():
                memory.undo(scope, parent)

    def made_in(self, scope: Scope, parent: Scope) -> MemoryChanges | None:
        if not self._open:
            return None
        with self.lock:
            made = {whose: each.changes_in(scope, parent) for whose, each in self._open.items()}
            if not (made := {whose: changes for whose, changes in made.items() if changes}):
                return None
            text, places = strike(to_json(made), dict(self._host.revealed))
            self._order += 1
            whole = MemoryChanges(text=text, secrets=places, order=self._order)
            if len(text) < _WORTH_A_DIFFERENCE:
                return whole
            largest = _largest(made)
            base, earlier = self._latest.get(largest, ("", ""))
            pieces = tuple(difference(earlier, text))
            changes = replace(whole, text="", base=base, pieces=pieces) if base else whole
            self._unsaved[id(changes)] = changes, largest, text
            return changes

    def note_saved(self, path: str, step: Step) -> None:
        """Only what is known to be stored may be the base of a difference."""
        with self.lock:
            if made := self._unsaved.pop(id(step.memory), None):
                self._latest[made[1]] = path, made[2]

    def replay(
        self, path: str, saved: MemoryChanges, scope: Scope, reveal: Callable[[str], str]
    ) -> None:
        with self.lock:
            text = text_of(path, self._steps, dict(self._latest.values()))
            made = json.loads(restore(text, saved.secrets, reveal))
            if len(text) >= _WORTH_A_DIFFERENCE:
                self._latest[_largest(made)] = path, text
            for whose, changes in made.items():
                self.of(whose).replay(changes, saved.order, scope)

    def changes(self) -> dict[Whose, Edits]:
        """All that the run has changed, with its secrets struck out."""
        with self.lock:
            made = {whose: memory.edits() for whose, memory in self._open.items()}
        secrets = list(self._host.revealed.values())

        def hidden(text: str | None) -> str | None:
            return text and to_json(hide(json.loads(text), secrets))

        return {
            whose: {
                hide(key, secrets): Edit(before, hidden(after))
                for key, (before, after) in edits.items()
            }
            for whose, edits in made.items()
            if edits
        }


def _largest(made: Mapping[Whose, Changes]) -> str:
    sizes = ((len(text or ""), whose + key) for whose in made for key, text in made[whose].items())
    return max(sizes)[1]


def _size(key: str, text: str | None) -> int:
    return 0 if text is None else size_of(key) + len(text.encode()) + len(":,")


def _text_or_none(value: object) -> str | None:
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError):
        return None

"""A run's steps and signals. Saving a step is one conditional put, with no write to the action."""

import threading
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby, islice

from rota.core.entities.budget import run_counters
from rota.core.entities.run import Job, Usage, Wait
from rota.core.entities.step import KeptConfig, Signal, Step, answer_of
from rota.core.errors import RotaError, Unavailable
from rota.core.ids import ActionRef, digest
from rota.core.limits import KB
from rota.core.plan.budgets import Reservations
from rota.core.text import utf8_pieces
from rota.ports.store import Add, Delete, Expect, Item, Key, Put, Write
from rota.storage import keys
from rota.storage.records import Records, Stored, batches, decode
from rota.storage.users import KEPT

# A body larger than this is compressed and stored in parts, as DynamoDB takes 400 KB an item.
_PART_BYTES = 350 * KB
_IN_PARTS = "parts:"
# The work that a step's result cost is worth waiting this long for the store.
_SAVE_RETRIES = (0, 1, 2, 4)
# Steps are stored by path, and listed by place. So a long run also stores lists of places, each
# under its last. The list of those that are left as an invocation ends has `_NO_MORE` for its last.
_LISTED_AT_ONCE = 200
_NO_MORE = "end"
_ORDER_DIGITS = 9


@dataclass(frozen=True, kw_only=True)
class ApprovalPointer:
    """Where the step that holds an approval is."""

    action: str
    run: str
    path: str
    expires_at: datetime


def _place(order: int, path: str) -> str:
    return f"{order:0{_ORDER_DIGITS}}{path}"


class RunItems:
    """The keys of what one run stores, and the reading and writing of it."""

    def __init__(self, records: Records, ref: ActionRef, run_id: str) -> None:
        self._records = records
        self._ref = ref
        self._run_id = run_id
        self._partition = keys.action_partition(ref)
        self._steps = keys.of_run(keys.STEP, run_id)
        self._order = keys.of_run(keys.ORDER, run_id)
        self._signals = keys.of_run(keys.SIGNAL, run_id)
        self.kept_key = keys.of_action(ref, keys.KEPT, run_id)

    def kept(self) -> KeptConfig | None:
        return self._records.value(self.kept_key, KeptConfig)

    def steps(self) -> Iterator[tuple[str, Step, str]]:
        """Each step, with its path and revision."""
        items = self._records.items(self._partition, self._steps)
        # A step's parts sort just before it: `path#part` before `path$`.
        for path, own in groupby(items, lambda item: self._path_of(item.key)):
            *parts, head = own
            if head.key == self._key(path) and self._records.is_live(head):
                yield path, self._whole(head, parts), head.revision

    def in_order(self, after: str = "") -> Iterator[tuple[str, str, Step]]:
        """Each step past a place, with its own place and its path, in the order they began."""
        for places in self.lists(after):
            at = {each: self._key(each[_ORDER_DIGITS:]) for each in places if each > after}
            found = self._records.store.get(list(set(at.values())))
            for place, key in at.items():
                step, path = self._stored(found.get(key)).value, place[_ORDER_DIGITS:]
                # One that began and was not saved has a later place too, if it began again.
                if step and place == _place(step.order, path):
                    yield place, path, step
            after = places[-1]
        if after != _NO_MORE:
            rest = ((_place(step.order, path), path, step) for path, step, _ in self.steps())
            yield from sorted(each for each in rest if each[0] > after)

    def lists(self, after: str = "", *, backwards: bool = False) -> Iterator[list[str]]:
        items = self._records.items(
            self._partition, self._order, low=after, backwards=backwards, first_page=2
        )
        return self._records.values(items, list)

    def list_key(self, last: str) -> Key:
        return Key(self._partition, self._order + last)

    def has_progressed(self, attempt: int) -> bool:
        """For an attempt that ended with no outcome to say so."""
        return any(step.progress_of == attempt for _, step, _ in self.steps())

    def usage(self, *, at_least: Usage) -> Usage:
        """All that the run's budget has seen, with the calls that no outcome told of."""
        records, counters = self._records, run_counters(digest(*self._ref, self._run_id))
        items = records.store.get([keys.reservations(self._ref.user, each) for each in counters])
        found = filter(None, (records.stored(item, Reservations).value for item in items.values()))
        # A budget that was set in mid-run has not seen every call.
        return max([*(each.usage for each in found), at_least], key=lambda each: each.model_calls)

    def step(self, path: str) -> Stored[Step]:
        return self._stored(self._records.item(self._key(path)))

    def _stored(self, item: Item | None) -> Stored[Step]:
        if item is None or not item.body.startswith(_IN_PARTS):
            return self._records.stored(item, Step)
        parts = self._records.items(self._partition, self._parts(item))
        return Stored(self._whole(item, parts), item.revision)

    def writes(
        self, path: str, step: Step, expect: str | Expect, expires_at: datetime
    ) -> tuple[Put, *tuple[Write, ...]]:
        """What saves a step. A large one's parts are written first, here, and mean nothing yet."""
        records = self._records
        put = records.put(self._key(path), step, expect, expires_at=expires_at)
        if len(body := put.item.body.encode()) > _PART_BYTES:
            put = Put(replace(put.item, body=_IN_PARTS + records.new_token()), expect)
            packed = b64encode(zlib.compress(body, level=1))
            for number, part in enumerate(utf8_pieces(packed, _PART_BYTES)):
                key = Key(self._partition, f"{self._parts(put.item)}{number:03}")
                records.save(Put(replace(put.item, key=key, body=part)))
        if step.approval is None:
            return (put,)
        pointer = ApprovalPointer(
            action=self._ref.id, run=self._run_id, path=path, expires_at=expires_at
        )
        listed = keys.of_user(self._ref.user, keys.APPROVAL, step.approval.id)
        if step.finished_at is None:
            return put, records.put(listed, pointer, expires_at=expires_at)
        answered = keys.of_user(self._ref.user, keys.ANSWERED, step.approval.id)
        ending: list[Write] = [
            Delete(listed),
            records.put(answered, pointer, expires_at=expires_at),
        ]
        if step.top_up and answer_of(step).approved:
            # In the answer's own commit, so a yes counts once whatever becomes of the run.
            key, until = keys.top_ups(self._ref.user, step.top_up.counter), step.finished_at + KEPT
            ending.append(Add(key, step.top_up.amount, None, max(until, expires_at)))
        return put, *ending

    def begin_with(
        self,
        kept: KeptConfig,
        steps: Mapping[str, Step],
        signals: Iterable[Signal],
        until: datetime,
    ) -> None:
        """Give a run that has not been queued yet its config, and another's steps and signals."""
        puts = [self.writes(path, step, Expect.ANYTHING, until)[0] for path, step in steps.items()]
        unread: list[Item] = []
        for signal in signals:
            unread.append(self.signal_write(signal, unread, until).item)
        config = self._records.put(self.kept_key, kept, expires_at=until)
        for batch in batches([*(put.item for put in puts), *unread, config.item]):
            self._records.save(*map(Put, batch))

    def signals(self, name: str | None = None) -> Iterator[tuple[Item, Signal]]:
        """The unread ones; those of one name come oldest first."""
        prefix = self._signals + (digest(name, length=16) if name else "")
        for item in filter(self._records.is_live, self._records.items(self._partition, prefix)):
            yield item, decode(item, Signal)

    def signal_write(self, signal: Signal, unread: Iterable[Item], expires_at: datetime) -> Put:
        """Put a signal behind the unread ones. The action's revision orders rival senders."""
        number = max((int(item.key.sort.rpartition("#")[2]) for item in unread), default=0) + 1
        key = Key(self._partition, f"{self._signals}{digest(signal.name, length=16)}#{number:09}")
        return self._records.put(key, signal, expires_at=expires_at)

    def any_has_ended(self, waits: Sequence[Wait]) -> bool:
        """Whether an answer or a signal has come for one of these since the handler checked."""
        names = {wait.shown.name for wait in waits if wait.shown.kind == "signal"}
        if names and any(signal.name in names for _, signal in self.signals()):
            return True
        # After the signals, since a stale attempt may be moving one into its wait's step.
        ends = [self._key(wait.step) for wait in waits if wait.shown.kind in ("approval", "signal")]
        found = self._records.store.get(ends).values() if ends else ()
        return any(step.finished_at for step in self._records.values(found, Step))

    def _key(self, path: str) -> Key:
        return Key(self._partition, f"{self._steps}{path}$")

    def _path_of(self, key: Key) -> str:
        return key.sort.removeprefix(self._steps).partition("#")[0].removesuffix("$")

    def _parts(self, head: Item) -> str:
        """What the sort keys of a step's parts begin with. A rival that lost leaves its own."""
        return f"{head.key.sort.removesuffix('$')}#{head.body.removeprefix(_IN_PARTS)}#"

    def _whole(self, head: Item, parts: Iterable[Item]) -> Step:
        if head.body.startswith(_IN_PARTS):
            own = (each.body for each in parts if each.key.sort.startswith(self._parts(head)))
            # Format 2 did not compress.
            if not (body := "".join(own)).startswith("{"):
                body = zlib.decompress(b64decode(body)).decode()
            head = replace(head, body=body)
        return decode(head, Step)


def has_durable_runs(records: Records, ref: ActionRef) -> bool:
    partition = keys.action_partition(ref)
    return any(
        records.store.page(partition, kind, kind + keys.END, limit=1)
        for kind in (keys.KEPT, keys.SIGNAL, keys.PINNED, keys.ACCEPTED)
    )


class StoredSteps:
    """The steps of a job's run."""

    def __init__(self, records: Records, job: Job, history: timedelta) -> None:
        self._records = records
        self._job = job
        self._items = RunItems(records, job.ref, job.run_id)
        self._expires_at = job.ends_by + history
        self._has_kept = job.step_keys is not None
        # An open wait, or a step that has failed, is written again when it ends.
        self._revisions: dict[str, str] = {}
        self._unlisted: list[str] = []
        self._has_lists = self._is_closed = False
        self._listing = threading.Lock()

    def load(self) -> dict[str, Step]:
        found = list(self._items.steps())
        self._revisions |= {path: at for path, step, at in found if step.finished_at is None}
        places = sorted(_place(step.order, path) for path, step, _ in found)
        is_long = any(step.order >= _LISTED_AT_ONCE for _, step, _ in found)
        latest = islice(self._items.lists(backwards=True), 2) if is_long else ()
        ends = [each[-1] for each in latest]
        self._has_lists, self._is_closed = bool(ends), _NO_MORE in ends
        listed = max(set(ends) - {_NO_MORE}, default="")
        self._unlisted = [place for place in places if place > listed]
        return {path: step for path, step, _ in found}

    def begin(self, path: str, order: int) -> None:
        self._unlisted.append(_place(order, path))

    def close(self) -> None:
        if self._has_lists and not self._is_closed:
            self._save_list([*self._unlisted, _NO_MORE])

    def save(self, path: str, step: Step) -> Step:
        return self._records.patiently(lambda: self._save(path, step), _SAVE_RETRIES)

    def take_signal(self, path: str, wait: Step) -> Step | None:
        for _ in self._records.races():
            item, signal = next(self._items.signals(wait.name), (None, None))
            if not (item and signal) or (wait.until and signal.at > wait.until):
                return None
            step = replace(wait, finished_at=self._records.clock.now(), result=signal.data)
            # In one commit, so that no crash can lose the signal or hand it to two waits.
            if saved := self._try(path, step, Delete(item.key, item.revision)):
                return saved
        raise Unavailable("a signal could not be taken")

    def _save(self, path: str, step: Step) -> Step:
        for _ in self._records.races():
            if saved := self._try(path, step):
                return saved
        raise Unavailable(f"step {step.name!r} could not be saved")

    def _try(self, path: str, step: Step, *also: Write) -> Step | None:
        """The step that stands, ours or a rival's; or None if it is worth another try."""
        if not self._has_kept:
            self._keep_config()
        if self._is_closed:
            self._records.save(Delete(self._items.list_key(_NO_MORE)))
            self._is_closed = False
        expect = self._revisions.get(path, Expect.ABSENT)
        writes = self._items.writes(path, step, expect, self._expires_at)
        stands: Step | None = step
        if self._records.store.commit([*writes, *also]):
            revision: str | Expect = writes[0].item.revision
            if len(self._unlisted) >= _LISTED_AT_ONCE:
                self._list_through(_place(step.order, path))
        else:
            stored = self._items.step(path)
            if stored.expect == expect:
                # No rival has written it: the commit only met another transaction.
                return None
            stands, revision = stored.value, stored.expect
        if isinstance(revision, str) and not (stands and stands.finished_at):
            self._revisions[path] = revision
        if stands is None or stands is step or stands.finished_at:
            return stands
        # What a rival has only begun yields to an ending, or to a failure that it lacks.
        lead = len(step.failures) - len(stands.failures)
        return None if lead > 0 or (step.finished_at and lead == 0) else stands

    def _list_through(self, saved: str) -> None:
        """No further, since the next attempt gives out the places past the last saved step anew."""
        unlisted, count = self._unlisted, _LISTED_AT_ONCE
        # If this fails, the next step tries again.
        with self._listing, suppress(RotaError):
            while len(unlisted) >= count and unlisted[count - 1] <= saved:
                self._save_list(unlisted[:count])
                del unlisted[:count]

    def _save_list(self, places: list[str]) -> None:
        key = self._items.list_key(places[-1])
        self._records.save(self._records.put(key, places, expires_at=self._expires_at))
        self._has_lists = True

    def _keep_config(self) -> None:
        """Before the first step, since a later invocation reads the steps only if it finds this."""
        key = self._items.kept_key
        for _ in self._records.races():
            put = self._records.put(key, self._kept(), Expect.ABSENT, expires_at=self._expires_at)
            if self._records.store.commit([put]) or self._records.store.get([key]):
                self._has_kept = True
                return
        raise Unavailable("the run's config could not be saved")

    def _kept(self) -> KeptConfig:
        job = self._job
        return KeptConfig(
            handler=job.handler,
            config=job.config,
            input=job.input,
            max_duration=job.ends_by - job.started_at,
            step_keys=job.idempotency_key,
        )

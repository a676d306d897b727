"""The store in memory, and the same with DynamoDB's faults."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from threading import Lock
from zlib import crc32

from rota.core.errors import Unavailable
from rota.ports.store import FORMAT, Add, Delete, Due, Expect, Item, Key


class MemoryStore:
    def __init__(self, shards=2):
        self.shards = shards
        self.items = {}
        self._sorts = defaultdict(list)
        self._index = [[] for _ in range(shards)]
        self._indexed = {}
        self._lock = Lock()

    def get(self, keys):
        with self._lock:
            return {key: self.items[key] for key in keys if key in self.items}

    def page(self, partition, low, high, *, limit, backwards=False):
        with self._lock:
            sorts = self._sorts[partition]
            found = sorts[bisect_left(sorts, low) : bisect_right(sorts, high)]
            found = found[::-1] if backwards else found
            return [self.items[Key(partition, sort)] for sort in found[:limit]]

    def due(self, shard, after, until, *, page_size=500):
        while True:
            page = self._due_page(shard, after, until, page_size)
            yield from page
            if len(page) < page_size:
                return
            after = page[-1]

    def commit(self, writes):
        with self._lock:
            if not all(map(self._expected, writes)):
                return False
            for write in writes:
                self._set(write.key, None if isinstance(write, Delete) else self._item(write))
            return True

    def scrub(self):
        pass

    def _item(self, write):
        if not isinstance(write, Add):
            return write.item
        tally = write.amount + (self.items[write.key].tally if write.key in self.items else 0)
        return Item(write.key, "{}", "tally", expires_at=write.expires_at, tally=tally)

    def _due_page(self, shard, after, until, size):
        index = self._index[shard]
        start = bisect_right(index, after) if after else 0
        end = bisect_right(index, until, key=lambda due: due.wake_at)
        return index[start : min(end, start + size)]

    def _expected(self, write):
        found = self.items.get(write.key)
        if isinstance(write, Add):
            fits = write.ceiling is None or self._item(write).tally <= write.ceiling
            return fits and not (found and found.format > FORMAT)
        if found is None:
            return isinstance(write.expect, Expect)
        return found.format <= FORMAT and write.expect in (Expect.ANYTHING, found.revision)

    def _set(self, key, item):
        old = self.items.pop(key, None)
        if item:
            self.items[key] = item
        if item and not old:
            insort(self._sorts[key.partition], key.sort)
        elif old and not item:
            self._sorts[key.partition].remove(key.sort)
        if (wake_at := item and item.wake_at) != (old and old.wake_at):
            self._reindex(key, wake_at)

    def _reindex(self, key, wake_at):
        index = self._index[crc32(key.partition.encode()) % self.shards]
        if old := self._indexed.pop(key, None):
            del index[bisect_left(index, old)]
        if wake_at:
            self._indexed[key] = Due(wake_at, key.partition)
            insort(index, self._indexed[key])


class FaultyStore(MemoryStore):
    """Tells the observer what each actor read, and each commit that landed."""

    def __init__(self, faults, observer):
        super().__init__()
        self._faults, self._observer, self._loop = faults, observer, faults.loop
        self._versions, self._indexed_versions = Counter(), Counter()

    def get(self, keys):
        self._faults.call("store", "throttled")
        items = super().get(keys)
        self._observer.read(self._loop.actor, keys, items)
        self._faults.step()
        return items

    def page(self, *arguments, **options):
        return self._called(super().page, *arguments, **options)

    def add(self, *arguments, **options):
        return self._called(super().add, *arguments, **options)

    def commit(self, writes):
        faults, actor = self._faults, self._loop.actor
        faults.call("store", "throttled")
        if faults.strikes("transaction conflict"):
            return False
        if faults.strikes("commit raised, landed later"):
            self._loop.after(faults.delay(5) - 1, self._land, writes, actor, actor.since)
            raise Unavailable("the store timed out")
        landed = self._land(writes, actor, actor.since)
        faults.step()
        if landed and faults.strikes("commit landed, raised"):
            raise Unavailable("the store's reply was lost")
        return landed and not faults.strikes("commit landed, reported lost")

    def _land(self, writes, actor, since):
        landed = super().commit(writes)
        if landed:
            self._observer.committed(actor, since, writes)
        return landed

    def _due_page(self, shard, after, until, size):
        # Small pages, so that the index changes under a reader.
        page = []
        while len(page) < size:
            part = self._called(super()._due_page, shard, after, until, min(4, size - len(page)))
            page += part
            if len(part) < 4:
                break
            after = part[-1]
        self._loop.actor.listed += [(shard, due) for due in page]
        return page

    def _called(self, method, *arguments, **options):
        self._faults.call("store", "throttled")
        reply = method(*arguments, **options)
        self._faults.step()
        return reply

    def _reindex(self, key, wake_at):
        faults, lag = self._faults, 0
        if faults.strikes("index lags for minutes"):
            lag = faults.delay()
        elif faults.strikes("index lags"):
            lag = faults.delay(25)
        self._versions[key] += 1
        self._loop.after(lag, self._catch_up, key, wake_at, self._versions[key])

    def _catch_up(self, key, wake_at, version):
        if version > self._indexed_versions[key]:
            self._indexed_versions[key] = version
            super()._reindex(key, wake_at)

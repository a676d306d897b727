"""Counts a DynamoDB client's requests, and the units that AWS would charge for them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.aws.units import Attributes, read_units, write_units


@dataclass
class Used:
    requests: int = 0
    read_units: float = 0
    write_units: int = 0


class Meter:
    """It must see every write to the table, since a write is charged by the old item too."""

    def __init__(self, client: Any) -> None:
        self._used = Used()
        # The executor's threads share the client.
        self._lock = threading.Lock()
        self._items: dict[tuple[str, str], Attributes] = {}
        client.meta.events.register("provide-client-params.dynamodb", self._remember)
        client.meta.events.register("after-call.dynamodb", self._count)

    @contextmanager
    def counting(self) -> Iterator[Used]:
        self._used = Used()
        yield self._used
        self._used = Used()

    def _remember(self, params: Attributes, context: dict[str, Any], **_: object) -> None:
        context["metered"] = params

    def _count(self, model: Any, parsed: Attributes, context: Attributes, **_: object) -> None:
        if "Error" not in parsed:
            reads, writes = self._units(model.name, context["metered"], parsed)
        elif "ConditionalCheckFailed" in str(parsed["Error"]):
            # A write that loses its race is charged too, and changes nothing.
            before = dict(self._items)
            reads, writes = self._units(model.name, context["metered"], parsed)
            self._items = before
        else:
            raise RuntimeError(f"a metered request failed: {parsed['Error']}")
        with self._lock:
            self._used.requests += 1
            self._used.read_units += reads
            self._used.write_units += writes

    def _units(self, name: str, request: Attributes, reply: Attributes) -> tuple[float, int]:
        match name:
            case "GetItem":
                return self._read(request["Key"], request), 0
            case "BatchGetItem":
                (batch,) = request["RequestItems"].values()
                return sum(self._read(key, batch) for key in batch["Keys"]), 0
            case "Query":
                return read_units(reply["Items"], consistent=_is_consistent(request)), 0
            case "PutItem":
                return 0, self._put(request["Item"], in_transaction=False)
            case "TransactWriteItems":
                return 0, sum(map(self._in_transaction, request["TransactItems"]))
        raise RuntimeError(f"the meter has no rule for {name}")

    def _read(self, key: Attributes, request: Attributes) -> float:
        return read_units([self._items.get(_key(key), {})], consistent=_is_consistent(request))

    def _in_transaction(self, write: Attributes) -> int:
        if "Put" in write:
            return self._put(write["Put"]["Item"], in_transaction=True)
        old = self._items.pop(_key(write["Delete"]["Key"]), {})
        return write_units(old, {}, in_transaction=True)

    def _put(self, item: Attributes, *, in_transaction: bool) -> int:
        old, self._items[_key(item)] = self._items.get(_key(item), {}), item
        return write_units(old, item, in_transaction=in_transaction)


def _key(item: Attributes) -> tuple[str, str]:
    return item["pk"]["S"], item["sk"]["S"]


def _is_consistent(request: Attributes) -> bool:
    return bool(request.get("ConsistentRead"))

"""DynamoDB's rules for sizes and capacity units, on items in its wire format."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Attributes = Mapping[str, Any]

_WRITE_BYTES = 1024
_READ_BYTES = 4096
# The due index projects only keys.
_INDEX_KEYS = ("shard", "wake")
_PROJECTED = ("pk", "sk", *_INDEX_KEYS)


def item_bytes(item: Attributes) -> int:
    return sum(len(name.encode()) + _value_bytes(value) for name, value in item.items())


def _value_bytes(value: Attributes) -> int:
    if "N" in value:
        digits = value["N"].lstrip("-").replace(".", "").strip("0")
        return math.ceil(len(digits) / 2) + 1
    return len(value["S"].encode())


def read_units(items: Sequence[Attributes], *, consistent: bool) -> float:
    """For one key or one page of a query. Finding nothing costs as much as finding a little."""
    return _units(sum(map(item_bytes, items)), _READ_BYTES) / (1 if consistent else 2)


def write_units(old: Attributes, new: Attributes, *, in_transaction: bool) -> int:
    """For replacing one item, either of which may be empty. A transaction doubles the table's."""
    table = _units(max(item_bytes(old), item_bytes(new)), _WRITE_BYTES)
    before, after = _index_entry(old), _index_entry(new)
    moved = [] if before == after else filter(None, (before, after))
    index = sum(_units(item_bytes(entry), _WRITE_BYTES) for entry in moved)
    return table * (2 if in_transaction else 1) + index


def _index_entry(item: Attributes) -> Attributes:
    is_indexed = all(name in item for name in _INDEX_KEYS)
    return {name: item[name] for name in _PROJECTED} if is_indexed else {}


def _units(size: int, unit: int) -> int:
    return max(1, math.ceil(size / unit))

"""How users, callers and actions are named, and how ids are made.

Ids that are listed sort by time, so a page of keys is a page of history.
"""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"

DEFAULT_USER = "default"
# Follows an action's id in those of its teardowns and lanes. No id that a user gives can hold it.
UNLISTED = "+"


class ActionRef(NamedTuple):
    user: str
    id: str


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking, and for which user."""

    user: str = DEFAULT_USER
    # As the history of changes shows them.
    name: str = "operator"
    is_operator: bool = True
    # The folder in which this caller's file sources are. A request can never name one.
    folder: str | None = None

    def ref(self, action_id: str) -> ActionRef:
        return ActionRef(self.user, action_id)


def base32(number: int, width: int) -> str:
    """The low digits of a number, in an alphabet that sorts as the numbers do."""
    return "".join([_DIGITS[number >> shift & 31] for shift in range(5 * width - 5, -1, -5)])


def digest(*parts: object, length: int = 32) -> str:
    text = "\0".join(map(str, parts))
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def time_prefix(time: datetime) -> str:
    return base32(max(0, int(time.timestamp() * 1000)), 9)


def timed_id(time: datetime, unique: str) -> str:
    """An id that sorts by `time`, told apart from others of that millisecond by `unique`."""
    return time_prefix(time) + base32(int(digest(unique, length=10), 16), 7)


def slot_prefix(slot: datetime) -> str:
    return slot.strftime("%Y%m%dT%H%M%SZ")


def run_id(slot: datetime, origin: str) -> str:
    """`origin` is the id of what asked for the run: the action, a backfill or a trigger."""
    return f"{slot_prefix(slot)}-{origin}"


def child_id(batch: str, index: int) -> str:
    """A batch's name is its run's id, a dot and one more word. No other run's id has a dot."""
    return f"{batch}.{index:04}"


def parent_run(run_id: str) -> str | None:
    return run_id.rsplit(".", 2)[0] if "." in run_id else None


def root_run(run_id: str) -> str:
    return run_id.partition(".")[0]


def depth_of(run_id: str) -> int:
    """How many runs are above it."""
    return run_id.count(".") // 2

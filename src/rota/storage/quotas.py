"""Counts that parallel runs share: runs a day, and handlers' calls on other actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.quota import END_USER_TOKENS, END_USER_USD, Quota
from rota.core.errors import OverQuota
from rota.ports.store import Add, Key
from rota.storage import keys
from rota.storage.records import Records

# Longer than the longest period, a month.
KEPT = timedelta(days=35)


@dataclass(frozen=True)
class UsageCounter:
    key: Key
    ceiling: int
    # As in "over {ceiling} {what}".
    what: str

    @property
    def refusal(self) -> str:
        return f"over the limit of {self.ceiling:,} {self.what}"

    def one_more(self, now: datetime) -> Add:
        return Add(self.key, 1, self.ceiling, now + KEPT)


def counters(user: str, *wanted: tuple[str, int | None, str]) -> list[UsageCounter]:
    """The counters, of those given as (name, ceiling, what), that have a ceiling."""
    return [
        UsageCounter(keys.of_user(user, keys.TALLY, name), ceiling, what)
        for name, ceiling, what in wanted
        if ceiling is not None
    ]


def first_full(records: Records, wanted: Sequence[UsageCounter]) -> UsageCounter | None:
    items = records.store.get([each.key for each in wanted]) if wanted else {}
    tallies = {key: item.tally for key, item in items.items()}
    return next((each for each in wanted if tallies.get(each.key, 0) >= each.ceiling), None)


def consume(records: Records, wanted: Sequence[UsageCounter]) -> None:
    """Add one to all of the counters, or to none and raise `OverQuota`."""

    def decide() -> tuple[None, list[Add]]:
        if full := first_full(records, wanted):
            raise OverQuota(full.refusal)
        return None, [each.one_more(records.clock.now()) for each in wanted]

    records.update(decide)


@dataclass(frozen=True, slots=True)
class Quotas:
    """The two quotas that bind an action."""

    user: Quota
    project: Quota
    is_end_user: bool = False

    def on_stacks_model(self, *, is_priced: bool) -> Quota:
        """The user's quota for calls that the operator pays for."""
        if not self.is_end_user:
            return self.user
        tokens = None if is_priced else END_USER_TOKENS
        return self.user.over(Quota(max_usd_per_day=END_USER_USD, max_tokens_per_day=tokens))

    @property
    def min_interval(self) -> timedelta | None:
        return max(filter(None, (self.user.min_interval, self.project.min_interval)), default=None)

    @property
    def weight(self) -> float:
        return self.user.weight or 1

    def run_counters(self, user: str, project: str | None, now: datetime) -> list[UsageCounter]:
        day = now.date()
        return counters(
            user,
            (f"runs#{day}", self.user.max_runs_per_day, "runs a day for the user"),
            (f"runs#{day}#{project}", self.project.max_runs_per_day, "runs a day for the project"),
        )

    def search_counters(self, user: str, project: str | None, now: datetime) -> list[UsageCounter]:
        name, what = f"searches#{now.date()}", "searches a day for the"
        return counters(
            user,
            (name, self.user.max_searches_per_day, f"{what} user"),
            (f"{name}#{project}", self.project.max_searches_per_day, f"{what} project"),
        )

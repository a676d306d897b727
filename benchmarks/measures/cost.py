"""Dollars.

These are the counts of `run` at list prices in us-east-1, before free tiers, from
`benchmarks/aws/prices.py`. Each run or tick is taken as one invocation of 100 ms at 1 GB, and each
message as sent, received and deleted alone. Cold starts and warming are those of `punctuality`, at
the template's defaults. Temporal's figure is its Cloud's list price for a scheduled start. Neither
includes stored history or the handler's own time, which soon dominates.
"""

from collections import Counter

from benchmarks.aws import prices
from benchmarks.aws.runs import ACTIONS, RunUse, idle_tick, scheduled_runs
from benchmarks.measures.punctuality import idle_price
from benchmarks.report import Row, at_most, dollars, figure
from scripts import template

_MILLION = 1_000_000
# Twelve for the runs themselves, and three for starting them on time.
_MOST_DOLLARS = 12 + 3
_MINUTES_A_MONTH = 30 * 24 * 60
# With MaximumConcurrency set, Lambda keeps five long polls of 20 s open.
_POLLS_A_MINUTE = 5 * 3


def _per_million(use: RunUse) -> dict[str, float]:
    memory_mb = template.load()["Parameters"]["WorkerMemoryMb"]["Default"]
    parts = {
        "table": prices.table(use.table),
        "queue": prices.queue(use.messages),
        "Lambda": prices.invocation(memory_mb),
        "logs": prices.logs(use.log_bytes),
        "cold starts and warming": idle_price(),
    }
    return {name: _MILLION * price for name, price in parts.items()}


def _idle_month() -> dict[str, float]:
    stack, tick = template.load(), idle_tick()
    resources = Counter(each["Type"] for each in stack["Resources"].values())
    invocation = prices.invocation(stack["Globals"]["Function"]["MemorySize"])
    one_tick = prices.table(tick.table) + invocation + prices.logs(tick.log_bytes)
    return {
        "dashboard": resources["AWS::CloudWatch::Dashboard"] * prices.DASHBOARD_MONTH,
        "alarms": resources["AWS::CloudWatch::Alarm"] * prices.ALARM_MONTH,
        "metrics": tick.metrics * prices.METRIC_MONTH,
        "polling": _MINUTES_A_MONTH * _POLLS_A_MINUTE * prices.SQS_REQUEST,
        "ticks": _MINUTES_A_MONTH * one_tick,
    }


def _itemised(parts: dict[str, float]) -> Row:
    return {"Of which": ", ".join(f"{name} {dollars(price)}" for name, price in parts.items())}


def measure(peer: bool) -> list[Row]:
    rows, cloud = [], {"Temporal": dollars(_MILLION * prices.TEMPORAL_CLOUD_START)}
    for action in ACTIONS.values():
        cases = (_per_million(use) for use in scheduled_runs() if use.action == action)
        parts = max(cases, key=lambda case: sum(case.values()))
        row = at_most(f"A million runs: {action}", sum(parts.values()), _MOST_DOLLARS, dollars)
        rows.append(row | _itemised(parts) | cloud)
    idle = _idle_month()
    return [*rows, figure("An idle stack's month", dollars(sum(idle.values()))) | _itemised(idle)]

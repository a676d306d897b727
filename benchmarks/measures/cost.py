"""Dollars.

These are the counts of `run` at list prices in us-east-1, before free tiers, from
`benchmarks/aws/prices.py`. Each run or tick is taken as one invocation of 100 ms at 1 GB, and each
message as sent, received and deleted alone. Temporal's figure is its Cloud's list price for a
scheduled start. Neither includes stored history or the handler's own time, which soon dominates.
"""

from collections import Counter

from benchmarks.aws import prices
from benchmarks.aws.runs import ACTIONS, RunUse, idle_tick, scheduled_runs
from benchmarks.report import Row, at_most, dollars, figure
from scripts import template

_MILLION = 1_000_000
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
    }
    return {name: _MILLION * price for name, price in parts.items()}


def _waking_early() -> Row:
    """SQS takes whole seconds, which shortens the wait by half of one on average."""
    parameters = template.load()["Parameters"]
    early, memory_mb = (
        parameters[name]["Default"] for name in ("WakeEarlySeconds", "WorkerMemoryMb")
    )
    price = max(0, early - 0.5) * memory_mb / 1024 * prices.LAMBDA_GB_SECOND
    return figure(f"And for `WakeEarlySeconds={early}`, each run alone", dollars(_MILLION * price))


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
        row = at_most(f"A million runs: {action}", sum(parts.values()), 12, dollars)
        rows.append(row | _itemised(parts) | cloud)
    rows.append(_waking_early())
    idle = _idle_month()
    return [*rows, figure("An idle stack's month", dollars(sum(idle.values()))) | _itemised(idle)]

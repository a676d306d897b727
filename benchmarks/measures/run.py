"""One scheduled run on DynamoDB.

The real executor and worker run against moto. Units follow from each item's size by AWS's rules, so
each further KB of action adds three write units. Each message counts as one request. Lambda's own
receive and delete are left out, as are the tick's queries, which a minute's runs share. The target
is for requests, write units and messages. A handler that lasts over 2 s adds a read every 2 s.
"""

from benchmarks.aws.runs import RunUse, scheduled_runs
from benchmarks.report import Row, number, verdict


def _row(use: RunUse) -> Row:
    table = use.table
    is_met = table.requests + use.messages <= 5 and table.write_units <= 12 and use.messages <= 1.5
    return {
        "Action": use.action,
        "Schedule": use.schedule,
        "Earlier runs": str(use.history),
        "Requests, DynamoDB + SQS": f"{table.requests} + {use.messages}",
        "Read units": number(table.read_units),
        "Write units": str(table.write_units),
        "Messages": str(use.messages),
    } | verdict("5, 12, 1.5", is_met)


def measure(peer: bool) -> list[Row]:
    return [_row(use) for use in sorted(scheduled_runs(), key=lambda use: use.action)]

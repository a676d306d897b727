"""What a run waits for, in words."""

from collections.abc import Callable, Mapping
from typing import Any

from rota.core.text import counted


def waits_text(wait: Mapping[str, Any], time_text: Callable[[str], str] = str) -> str:
    """A `waitingFor`, as the API writes it, in words that can follow "The run"."""
    name, until = wait["name"], wait["until"] and f" until {time_text(wait['until'])}"
    place = f"in the pool {name}" if name else "under the quota max_concurrent_runs"
    doing = {
        "sleep": "sleeps",
        "approval": f"waits for approval {wait['approvalId']}",
        "signal": f"waits for the signal {name}",
        "poll": f"waits for the poll {name}",
        "pool": f"waits for a place {place}",
        "budget": "waits for room in its budget",
    }[wait["kind"]]
    clauses = [f"{doing}{until or ''}"]
    if wait["nextLookAt"]:
        clauses.append(f"looks again at {time_text(wait['nextLookAt'])}")
    if others := wait["others"]:
        clauses.append(f"has {counted(others, 'more wait')}")
    if wait["question"]:
        clauses.append(f"asks: {wait['question']}")
    return "; it ".join(clauses)

"""Holding the history against what the handlers themselves wrote down."""

from collections import defaultdict


def audit(slots, runs, began, ended):
    """Each broken promise, in words. `slots` are (action, time); `runs` are all of the history."""
    found = [(run["actionId"], run["slot"]) for run in runs]
    problems = [f"lost: {slot}" for slot in sorted(set(slots) - set(found))]
    if len(found) != len(set(found) & set(slots)):
        problems.append("the history has a slot twice, or one that no schedule names")
    entries = defaultdict(list)
    for entry in began:
        entries[entry.action, entry.run].append(entry)
    finished = {(entry.action, entry.run, entry.attempt) for entry in ended}
    for run in runs:
        name = run["actionId"], run["id"]
        if problem := _problem(run, entries.pop(name, []), (*name, run["attempts"]) in finished):
            problems.append(f"{problem}: {name}")
    return problems + [f"ran with no record: {name}" for name in entries]


def _problem(run, entries, has_finished):
    attempts = [entry.attempt for entry in entries]
    retries = [each["attempt"] for each in run["attemptErrors"]]
    if run["status"] != "succeeded":
        return f"{run['status']} ({run['error'] or run['reason']})"
    if not has_finished or run["result"] != {"attempt": run["attempts"]}:
        return "succeeded without its last attempt's work"
    if len(set(attempts)) < len(attempts) or not set(attempts) <= {*retries, run["attempts"]}:
        return "ran twice without a recorded retry"
    if len({entry.key for entry in entries}) > 1:
        return "changed its idempotency key"
    return None

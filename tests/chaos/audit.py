"""Holding the history against what the handlers themselves wrote down."""

from collections import defaultdict

from tests.chaos.errand import STEPS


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


def audit_errand(told, runs, entries):
    """What went wrong in an errand's run and rerun, if anything did. `entries` are its steps'."""
    if waiting := [run for run in runs if not run["finishedAt"]]:
        return f"never ended, waiting for {waiting[0]['waitingFor']}"
    ends = sorted((run["status"], run["error"] or "") for run in runs)
    if ends != [("failed", "rerun me"), ("succeeded", "")]:
        return f"did not fail once and then succeed, but {ends}"
    if told not in (results := [run["result"] for run in runs]):
        return f"lost a signal or an answer, and returned {results}"
    keys, saved = {}, {}
    for entry in entries:
        if entry.event == "step saved":
            if saved.setdefault(entry.step, entry.value) != entry.value:
                return f"step {entry.step} was replayed with another result"
        elif entry.step in saved:
            return f"step {entry.step} ran again after it was saved"
        elif keys.setdefault(entry.step, entry.value) != entry.value:
            return f"step {entry.step} changed its key"
    return None if len(set(keys.values())) == len(STEPS) else "lacks a step, or shares its key"

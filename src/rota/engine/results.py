"""What a dispatcher tells whoever started it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rota.core.entities.run import Run
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject


@dataclass(frozen=True, slots=True)
class WorkResult:
    """The rows that a step left in an action's history, and its run if that is to go on."""

    action: ActionRef
    runs: tuple[Run, ...] = ()
    # Set when Rota itself failed over the action: it is unreadable, or a write was lost.
    error: str | None = None


def results(reports: Iterable[WorkResult]) -> list[JsonObject]:
    """The last word on each run that was attempted, and on each action that Rota failed over."""
    found: dict[object, JsonObject] = {}
    for report in reports:
        names = {"actionId": report.action.id, "userId": report.action.user}
        if report.error is not None:
            found[report.action] = {**names, "success": False, "error": report.error}
        for run in (each for each in report.runs if each.attempts):
            success = run.status == "succeeded"
            ending = {"result": run.result} if success else {"error": run.error or run.detail}
            about = {"runId": run.id, "status": run.status, "success": success}
            wait = {"waitingFor": run.waiting_for.written()} if run.waiting_for else {}
            found[report.action, run.id] = {**names, **about, **ending, **wait}
    return list(found.values())

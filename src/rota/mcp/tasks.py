"""One agent's tasks: the actions that have both its id and its one grant. No other is reached."""

import threading
from datetime import UTC, datetime

from rota.api.views import ActionView
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.core.errors import AccessDenied, Conflict, NotFound, OverQuota, choices
from rota.core.ids import digest
from rota.mcp.views import (
    Cancelled,
    Scheduled,
    Task,
    TaskHistory,
    TaskList,
    TaskRun,
    Times,
    wall_time,
)

# The handler that runs a task, and the key of its config that holds the task's text.
HANDLER, TEXT_KEY = "prompt", "prompt"
# Stops a model that is in a loop.
MAX_TASKS = 100
_ENDED_SHOWN = 20
_LONGEST_GRANT_ID = 128
_SILENT = "no scheduler is running: the user must start `rota serve`, or nothing will run"


def default_grant(api: Client, agent: str) -> str:
    """The agent's grant for tasks, made if there is none. One that was revoked stays so."""
    name = f"mcp-{agent}"
    name = name if len(name) <= _LONGEST_GRANT_ID else f"mcp-{digest(agent)}"
    try:
        api.grants.create(name, scopes=[f"run:{HANDLER}"], description=f"For tasks of {agent}")
    except ApiError as error:
        # The owner has made it, on their own terms.
        if error.code != "grant_exists":
            raise
    return name


class Tasks:
    def __init__(self, api: Client, agent: str, grant: str, timezone: str | None) -> None:
        self._api = api
        self._agent = agent
        self._grant = grant
        self._timezone = timezone
        # Calls come in parallel, and each must count the tasks of those before it.
        self._scheduling = threading.Lock()

    def schedule(self, task_id: str, when: str, text: str, timezone: str | None) -> Scheduled:
        actions, config = self._api.actions, {TEXT_KEY: text}
        if (status := self._api.grants.get(self._grant).status) != "active":
            raise AccessDenied(f"grant {self._grant} is {status}", code=f"grant_{status}")
        with self._scheduling:
            old = self._find(task_id)
            if old is not None and not self._is_own(old):
                raise Conflict(f"{task_id!r} names something else", field="id", code="id_taken")
            if old is None or old.state == "ended":
                self._require_room()
            if old is not None:
                actions.update(task_id, schedule=when, timezone=timezone, config=config)
            else:
                actions.create(
                    task_id,
                    type=HANDLER,
                    schedule=when,
                    timezone=timezone or self._timezone,
                    agent=self._agent,
                    grant=self._grant,
                    config=config,
                )
        task = self._task(actions.get(task_id), self._silence())
        return Scheduled(**dict(task), replaced=old is not None)

    def listing(self) -> TaskList:
        own, silence = self._own(), self._silence()
        ended = [each for each in own if each.state == "ended"]
        ended.sort(key=lambda each: each.last_run_at or each.created_at, reverse=True)
        shown = [each for each in own if each.state != "ended"] + ended[:_ENDED_SHOWN]
        return TaskList(
            now=wall_time(datetime.now(UTC), self._timezone or "UTC"),
            tasks=[self._task(each, silence) for each in shown],
            more_ended=len(own) - len(shown),
        )

    def history(self, task_id: str, limit: int) -> TaskHistory:
        action = self._require(task_id)
        rows = self._api.actions.history(task_id, limit=limit)
        # An earlier action with this id may have been another agent's.
        runs = [TaskRun.of(run, action.timezone) for run in rows if run.agent_id == self._agent]
        return TaskHistory(**dict(self._task(action, self._silence(), whole=True)), runs=runs)

    def cancel(self, task_id: str) -> Cancelled:
        return Cancelled(id=self._api.actions.delete(self._require(task_id).id).id)

    def times(self, when: str, timezone: str | None) -> Times:
        preview = self._api.preview(when, timezone=timezone or self._timezone)
        now, *slots = (wall_time(t, preview.timezone) for t in (datetime.now(UTC), *preview.next))
        return Times(now=now, schedule=preview.text, next=slots)

    def _own(self) -> list[ActionView]:
        return list(filter(self._is_own, self._api.actions.list(agent=self._agent)))

    def _is_own(self, action: ActionView) -> bool:
        is_a_task = action.task_config["scheduledType"] == HANDLER and action.file is None
        return is_a_task and (action.agent_id, action.grant_id) == (self._agent, self._grant)

    def _find(self, action_id: str) -> ActionView | None:
        try:
            return self._api.actions.get(action_id)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _require(self, task_id: str) -> ActionView:
        action = self._find(task_id)
        if action is None or not self._is_own(action):
            raise NotFound("task", task_id[:200], choices(task_id, (t.id for t in self._own())))
        return action

    def _require_room(self) -> None:
        if sum(each.state != "ended" for each in self._own()) >= MAX_TASKS:
            raise OverQuota(f"you may have {MAX_TASKS} tasks that are still to run")

    def _silence(self) -> str | None:
        return _SILENT if self._api.health().status == "silent" else None

    def _task(self, action: ActionView, silence: str | None, *, whole: bool = False) -> Task:
        problem = action.obstacle or silence
        text = str(action.task_config.get(TEXT_KEY, ""))
        return Task.of(action, text, problem if action.state != "ended" else None, whole=whole)

"""The backend of an assistant product. Each method is what one of its pages would call."""

from collections.abc import Mapping
from typing import Any

from rota import Client
from rota.client.types import Approval, Run

AGENT = "assistant"
MODEL = {"provider": "openai", "name": "gpt-4o-mini"}


class Backend:
    def __init__(self, rota: Client, model: Mapping[str, Any] = MODEL) -> None:
        self._rota = rota
        self._model = model

    def sign_up(self, user: str, *, goal: str, zone: str, model_key: str) -> None:
        """Safe to repeat: ids are the user's own, and the same call again changes nothing."""
        mine = self._rota.as_user(user)
        mine.secrets.put("model-key", model_key)
        model = {**self._model, "api_key": {"secret": "model-key"}}
        mine.agents.create(AGENT, goal=goal, model=model, budget={"usd_per_run": 0.25})
        mine.actions.create(
            "brief",
            type="prompt",
            agent=AGENT,
            config={"prompt": "Write my morning brief."},
            # Jitter spreads the users of one zone over ten minutes.
            schedule={"cron": "0 8 * * 1-5", "timezone": zone, "jitter": "10m"},
        )
        mine.actions.create(
            "task",
            type="agent",
            agent=AGENT,
            config={"task": "Do what the input asks.", "tools": ["fetch", "memory", "run_again"]},
            # The zone is that of the agent's follow-ups, such as "tomorrow at 9am".
            schedule="manual",
            timezone=zone,
        )
        # A letter that waits for its answer must not hold up the next.
        at_once = {"at": "manual", "overlap_policy": "allow"}
        mine.actions.create("letter", type="letter", agent=AGENT, schedule=at_once)

    def cap(self, user: str, usd_per_day: float) -> None:
        """Unlike an agent's budget, only an operator can change this."""
        self._rota.users.update_limits(user, max_usd_per_day=usd_per_day)

    def ask(self, user: str, request: str) -> str:
        """Have the agent do something now. It may set itself a follow-up."""
        mine = self._rota.as_user(user)
        run = mine.runs.wait(mine.actions.trigger("task", input={"request": request}), timeout=120)
        if run.status != "succeeded":
            return f"That did not work: {run.error or run.detail}"
        return str(run.result["answer"])

    def write_letter(self, user: str, about: str) -> Run:
        """Start a run that sends nothing until the user approves."""
        return self._rota.as_user(user).actions.trigger("letter", input={"about": about})

    def questions(self, user: str) -> list[Approval]:
        return list(self._rota.as_user(user).approvals.list())

    def answer(self, user: str, approval_id: str, *, yes: bool) -> None:
        approvals = self._rota.as_user(user).approvals
        (approvals.approve if yes else approvals.reject)(approval_id)

    def recent_runs(self, user: str) -> list[Run]:
        return list(self._rota.as_user(user).runs.list(since="7d", limit=20))

    def delete(self, user: str) -> None:
        self._rota.users.delete(user)

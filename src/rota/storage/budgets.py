"""The token budgets of a run, its agent, its project and its user."""

from collections.abc import Callable

from rota.core.entities.agent import Budget
from rota.core.entities.job import Job
from rota.core.entities.run import Usage
from rota.storage.quotas import Quotas, adjust, consume, counters
from rota.storage.records import Records


class TokenBudgets:
    def __init__(
        self, records: Records, job: Job, quotas: Quotas, report: Callable[[Usage], None]
    ) -> None:
        self._records = records
        self._report = report
        # Fixed for the attempt, so that a call across midnight settles where it reserved.
        day = records.clock.now().date()
        agent, budget = (job.agent.id, job.agent.budget) if job.agent else ("", Budget())
        self._counters = counters(
            job.user,
            (f"tokens#run#{job.idempotency_key}", budget.per_run, "tokens a run"),
            (f"tokens#agent#{agent}#{day}", budget.per_day, "tokens a day for the agent"),
            (f"tokens#agent#{agent}#{day:%Y-%m}", budget.per_month, "tokens a month for the agent"),
            (f"tokens#user#{day}", quotas.user.max_tokens_per_day, "tokens a day for the user"),
            (
                f"tokens#project#{job.project}#{day}",
                quotas.project.max_tokens_per_day,
                "tokens a day for the project",
            ),
        )

    def reserve(self, tokens: int) -> None:
        consume(self._records, self._counters, tokens)

    def settle(self, reserved: int, used: Usage) -> None:
        self._report(used)
        adjust(self._records, self._counters, used.tokens - reserved)

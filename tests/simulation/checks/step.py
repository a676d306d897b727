"""One commit to an action, and how a check fails."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from rota.core.entities.action import Action
from rota.core.entities.run import Run
from tests.simulation.loop import Actor


class Violation(BaseException):
    """No `Exception`, or a step would save it as its own failure."""

    def __init__(self, check, detail):
        super().__init__(check, detail)
        self.check, self.detail = check, detail

    def __str__(self):
        return f"{self.check}: {self.detail}"


def require(condition, check, detail, *values):
    if not condition:
        raise Violation(check, detail.format(*values))


@dataclass
class Step:
    actor: Actor
    # The plan was made somewhere from `since` to `at`, when it landed.
    since: datetime
    at: datetime
    before: Action
    # None when it deletes the action.
    after: Action | None
    rows: list[Run]

    @property
    def active(self):
        return self.after.active if self.after else ()

    @cached_property
    def started(self):
        """The attempts that it claims."""
        claims = {(run.id, run.token) for run in self.before.active}
        return [run for run in self.active if run.token and (run.id, run.token) not in claims]

    @cached_property
    def first_attempts(self):
        earlier = {run.id for run in self.before.active}
        return [run for run in self.started if run.id not in earlier]

    @cached_property
    def edits(self):
        old, new = self.before, self.after
        return not new or (new.definition, new.named_grant) != (old.definition, old.named_grant)

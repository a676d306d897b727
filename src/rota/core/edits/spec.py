"""What an action's owner decides of it, and the action that this makes."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from rota.core.entities.action import Action, Pause
from rota.core.entities.agent import Origin
from rota.core.entities.definition import Definition, Differences, differences
from rota.core.errors import Invalid
from rota.core.payloads import summary_json
from rota.timing import Once


@dataclass(frozen=True, kw_only=True)
class ActionSpec:
    definition: Definition
    origin: Origin = field(default_factory=Origin)
    named_grant: str | None = None

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(
            definition=action.definition, origin=action.origin, named_grant=action.named_grant
        )

    @property
    def counts_toward(self) -> str | None:
        """The project in whose quota the action takes a place."""
        return self.origin.project if self.definition.schedule.enabled else None

    def changes_from(self, old: "ActionSpec") -> Differences:
        changes = differences(old.definition, self.definition)
        if old.named_grant != self.named_grant:
            changes["grant"] = (old.named_grant, self.named_grant)
        return changes | differences(old.origin, self.origin)


@dataclass(frozen=True, kw_only=True)
class InitialState:
    """How a new action starts out."""

    paused_by: str | None = None
    last_run_at: datetime | None = None
    last_run_result: Any = None
    # How many handlers, each made to run by the one before, led to its creation.
    depth: int = 0
    # What its times in words counted from, and so when it was created.
    asked_at: datetime | None = None


def new_action(
    user: str,
    action_id: str,
    incarnation: str,
    spec: ActionSpec,
    start: InitialState,
    now: datetime,
) -> Action:
    second = now.replace(microsecond=0)
    action = Action(
        user=user,
        id=action_id,
        incarnation=incarnation,
        definition=spec.definition,
        origin=spec.origin,
        named_grant=spec.named_grant,
        depth=start.depth,
        created_at=second,
        anchor=second,
        last_run_at=start.last_run_at,
    )
    if start.last_run_result is not None:
        action = replace(action, last_run_result=summary_json(start.last_run_result))
    if start.paused_by is not None:
        pause = Pause(start=second, by=start.paused_by, reason="created paused")
        action = replace(action, pauses=(pause,))
    return action


def require_a_future(action: Action) -> None:
    """A file may outlive its schedule, but a request for one that is over is a mistake."""
    if not action.origin.file and action.state(action.created_at) == "ended":
        cause = "its time has passed" if isinstance(action.schedule.rule, Once) else "it has ended"
        raise Invalid.at("schedule", f"would never run: {cause}", "invalid_schedule")

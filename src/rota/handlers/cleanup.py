"""The `cleanup` handler: archives and prunes an agent's old data, a bounded step each run."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

from rota.core.entities.agent import Draft
from rota.core.payloads import JsonObject
from rota.core.values import Duration, Large, Model, Time, between
from rota.ports.host import Workspace
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

MAX_DRAFTS_READ = 10_000
SPARE_SECONDS = 2

Age = Annotated[Duration, between(timedelta(0), timedelta(days=3650))]
Tidying = Literal["archived", "deletedDrafts", "deletedDocuments"]
_TIDYINGS: tuple[Tidying, ...] = ("archived", "deletedDrafts", "deletedDocuments")


class CleanupConfig(Model):
    """Ages count from when a thing was made. With null, that step is left out."""

    archive_after: Age | None = timedelta(days=30)
    delete_archived_after: Age | None = timedelta(days=90)
    delete_documents_after: Age | None = timedelta(days=365)
    max_items: Annotated[int, Large] = Field(
        500, ge=1, le=10_000, description="Drafts, and documents, per agent."
    )
    dry_run: bool = False


class CleanupProgress(Model):
    """Where an action's pass over an agent's drafts stands. Those it keeps never block it."""

    after: str | None = None
    at: Time | None = None


def _verdict(draft: Draft, config: CleanupConfig, now: datetime) -> Tidying | None:
    if draft.status == "pending" and _past(config.archive_after, draft.created_at, now):
        return "archived"
    stale = _past(config.delete_archived_after, draft.created_at, now)
    return "deletedDrafts" if stale and draft.status == "archived" and not draft.review else None


def _past(age: timedelta | None, made: datetime, now: datetime) -> bool:
    return age is not None and now - made >= age


@dataclass
class Sweep:
    ctx: Context
    config: CleanupConfig
    dry_run: bool
    changes: Counter[Tidying] = field(default_factory=Counter)
    more: bool = False

    def must_stop(self, *, full: bool = False) -> bool:
        stop = full or self.ctx.seconds_left() < SPARE_SECONDS or self.ctx.cancelled
        self.more |= stop
        return stop

    def drafts(self, workspace: Workspace, after: str | None) -> str | None:
        """Go on from `after`. Returns where to go on next time; None once the pass is done."""
        config, now, changed = self.config, self.ctx.now(), 0
        ages = (config.archive_after, config.delete_archived_after)
        for read, draft in enumerate(workspace.drafts(oldest_first=True, after=after)):
            if not any(_past(age, draft.created_at, now) for age in ages):
                break
            change = _verdict(draft, config, now)
            full = change is not None and changed == config.max_items
            if self.must_stop(full=full or read == MAX_DRAFTS_READ):
                return after
            if change:
                apply = workspace.archive_draft if change == "archived" else workspace.delete_draft
                # False if the owner reviewed the draft since it was read.
                self.changes[change] += self.dry_run or apply(draft.id)
                changed += 1
            after = draft.id
        return None

    def documents(self, workspace: Workspace) -> None:
        age, now = self.config.delete_documents_after, self.ctx.now()
        for deleted, document in enumerate(workspace.documents(oldest_first=True)):
            if not _past(age, document.created_at, now):
                return
            if self.must_stop(full=deleted == self.config.max_items):
                return
            if not self.dry_run:
                workspace.delete_document(document.id)
            self.changes["deletedDocuments"] += 1


@handler("cleanup", previews=True)
def cleanup(ctx: Context, runtime: Runtime, config: CleanupConfig) -> JsonObject:
    sweep = Sweep(ctx, config, dry_run=ctx.dry_run or config.dry_run)
    note = f"cleanup:{ctx.action_id}"
    workspaces = map(
        runtime.host.workspace, [ctx.agent.id] if ctx.agent else runtime.host.agent_ids()
    )
    queue = [(each, CleanupProgress.read(each.note(note) or {})) for each in workspaces]
    # Whoever has waited longest goes first, so that a run that is short of time starves no agent.
    queue.sort(key=lambda entry: entry[1].at.timestamp() if entry[1].at else 0)
    agents = 0
    for workspace, progress in queue:
        if sweep.must_stop():
            break
        after = sweep.drafts(workspace, progress.after)
        sweep.documents(workspace)
        if not sweep.dry_run:
            workspace.save_note(note, CleanupProgress(after=after, at=ctx.now()).written())
        agents += 1
    counts: JsonObject = {change: sweep.changes[change] for change in _TIDYINGS}
    return {**counts, "agents": agents, "more": sweep.more, "dryRun": sweep.dry_run}

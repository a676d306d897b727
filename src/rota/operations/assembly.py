"""The operations that requests are answered with, how they fit together, and rewinding them all."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.action import Action
from rota.core.entities.run import Run
from rota.core.errors import NotFound
from rota.core.ids import ActionRef, Caller
from rota.core.plan.recovery import cut_short, is_ahead, rewind
from rota.operations.actions import Actions
from rota.operations.agents import Agents, StoredMemories
from rota.operations.apply import Applier
from rota.operations.chains import Chains
from rota.operations.controls import Backfills, Controls
from rota.operations.durable import Approvals, DurableRuns
from rota.operations.grants import Grants
from rota.operations.history import History, Timeline
from rota.operations.pools import Pools
from rota.operations.transfer import Exporter, Importer
from rota.operations.users import Deletion, UserSecrets
from rota.ports.host import SecretStore
from rota.ports.store import Delete, Item
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Decision, Ledger
from rota.storage.users import Users


@dataclass(frozen=True, kw_only=True)
class Operations:
    ledger: Ledger
    heartbeat: Heartbeat
    reader: ActionReader
    users: Users
    admission: Admission
    pools: Pools
    agents: Agents
    grants: Grants
    secrets: UserSecrets
    actions: Actions
    controls: Controls
    backfills: Backfills
    chains: Chains
    memories: StoredMemories
    history: History
    durable: DurableRuns
    approvals: Approvals
    timeline: Timeline
    applier: Applier
    deletion: Deletion
    exporter: Exporter
    importer: Importer


def assemble(
    ledger: Ledger,
    heartbeat: Heartbeat,
    users: Users,
    longest_timeout: timedelta,
    search_lacks: str | None,
    secret_store: Callable[[], SecretStore],
) -> Operations:
    admission = Admission(ledger, users)
    ledger.followers.append(admission.follow)
    pools = Pools(ledger.records, users, admission)
    agents, grants = Agents(ledger.records, users), Grants(ledger.records, users)
    actions = Actions(ledger, users, agents, grants, pools, longest_timeout, search_lacks)
    controls = Controls(ledger)
    secrets = UserSecrets(secret_store, users)
    history = History(ledger, heartbeat)
    return Operations(
        ledger=ledger,
        heartbeat=heartbeat,
        reader=ActionReader(ledger.records),
        users=users,
        admission=admission,
        pools=pools,
        agents=agents,
        grants=grants,
        secrets=secrets,
        actions=actions,
        controls=controls,
        backfills=Backfills(ledger),
        chains=Chains(ledger, actions, controls, grants, users),
        memories=StoredMemories(ledger.records),
        history=history,
        durable=DurableRuns(ledger, history),
        approvals=Approvals(ledger),
        timeline=Timeline(ledger.records),
        applier=Applier(ledger, users, agents, grants, pools, actions),
        deletion=Deletion(ledger.records, agents, actions, secrets, pools),
        exporter=Exporter(ledger.records, users),
        importer=Importer(ledger, longest_timeout),
    )


def rewind_all(operations: Operations, by: str, *, dry_run: bool = False) -> list[Action]:
    """Rewind every user's actions that are ahead, and give those that this changed."""
    reader, ledger = operations.reader, operations.ledger
    changed = []
    for user in operations.users.ids():
        for action in reader.readable_actions(user, reader.entries(user)):
            if is_ahead(action, ledger.records.clock.now()):
                with suppress(NotFound):
                    changed.append(_rewind(ledger, action, Caller(user, by), dry_run))
    if not dry_run:
        # Last, so that health objects for as long as anything is left to do.
        operations.heartbeat.rewind(ledger.records.clock.now())
    return list(filter(None, changed))


def _rewind(ledger: Ledger, found: Action, caller: Caller, dry_run: bool) -> Action | None:
    records, ref = ledger.records, found.ref
    rows: list[tuple[Item, Run]] = []

    def decide(action: Action, now: datetime) -> Decision:
        rows[:] = _rows_from(ledger, ref, now.replace(microsecond=0))
        plan = rewind(action, [row for _, row in rows], caller.name, now)
        record = ledger.change_record(caller, ref.id, "edited", "rewound")
        return Decision(plan, [] if plan.action is action else [record])

    if dry_run:
        action = decide(found, records.clock.now()).plan.action
        return None if action is found else action
    committed = ledger.change(ref, decide)
    for item, row in rows:
        if not row.attempts:
            # A slot that has been decided anew meanwhile keeps its new row.
            rest = cut_short(found, row, records.clock.now())
            put = rest and records.put(item.key, rest, item.revision, expires_at=item.expires_at)
            records.store.commit([put or Delete(item.key, item.revision)])
    return committed.plan.action if committed.changed else None


def _rows_from(ledger: Ledger, ref: ActionRef, since: datetime) -> Iterator[tuple[Item, Run]]:
    for item in ledger.records.items(keys.action_partition(ref), keys.RUN, backwards=True):
        for row in ledger.records.values([item], Run):
            if row.trigger == "schedule":
                if (row.last_slot or row.slot) < since:
                    return
                yield item, row

"""The operations that requests are answered with, and how they fit together."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from rota.operations.actions import Actions
from rota.operations.agents import Agents
from rota.operations.apply.steps import Applier
from rota.operations.approvals import Approvals
from rota.operations.backfills import Backfills
from rota.operations.chains import Chains
from rota.operations.controls import Controls
from rota.operations.deletion import Deletion
from rota.operations.durable import DurableRuns
from rota.operations.exporting import Exporter
from rota.operations.grants import Grants
from rota.operations.history import History
from rota.operations.importing import Importer
from rota.operations.memory import Memories
from rota.operations.pools import Pools
from rota.operations.secrets import Secrets
from rota.operations.timeline import Timeline
from rota.ports.secrets import SecretStore
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Ledger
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
    secrets: Secrets
    actions: Actions
    controls: Controls
    backfills: Backfills
    chains: Chains
    memories: Memories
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
    secrets = Secrets(secret_store, users)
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
        memories=Memories(ledger.records),
        history=history,
        durable=DurableRuns(ledger, history),
        approvals=Approvals(ledger),
        timeline=Timeline(ledger.records),
        applier=Applier(ledger, users, agents, grants, pools, actions),
        deletion=Deletion(ledger.records, agents, actions, secrets, pools),
        exporter=Exporter(ledger.records, users),
        importer=Importer(ledger, longest_timeout),
    )

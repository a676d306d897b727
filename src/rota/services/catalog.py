"""The services that requests are answered with, and how they fit together."""

from dataclasses import dataclass
from datetime import timedelta

from rota.core.quota import Quota
from rota.services.actions import Actions
from rota.services.agents import Agents
from rota.services.backfills import Backfills
from rota.services.chains import Chains
from rota.services.controls import Controls
from rota.services.directory import Directory
from rota.services.erasure import Erasure
from rota.services.grants import Grants
from rota.services.heartbeat import Heartbeat
from rota.services.history import History
from rota.services.ledger import Ledger
from rota.services.sync import Sync
from rota.services.transfer import Transfer
from rota.services.users import Users


@dataclass(frozen=True, kw_only=True)
class Services:
    ledger: Ledger
    heartbeat: Heartbeat
    directory: Directory
    users: Users
    agents: Agents
    grants: Grants
    actions: Actions
    controls: Controls
    backfills: Backfills
    chains: Chains
    history: History
    sync: Sync
    erasure: Erasure
    transfer: Transfer


def assemble(
    ledger: Ledger, heartbeat: Heartbeat, stack_quota: Quota, longest_timeout: timedelta
) -> Services:
    users = Users(ledger.records, stack_quota)
    agents, grants = Agents(ledger.records, users), Grants(ledger.records, users)
    actions, controls = Actions(ledger, users, agents, grants, longest_timeout), Controls(ledger)
    return Services(
        ledger=ledger,
        heartbeat=heartbeat,
        directory=Directory(ledger.records),
        users=users,
        agents=agents,
        grants=grants,
        actions=actions,
        controls=controls,
        backfills=Backfills(ledger),
        chains=Chains(ledger, actions, controls, grants),
        history=History(ledger, heartbeat),
        sync=Sync(ledger, users, agents, grants, actions),
        erasure=Erasure(ledger.records, agents, actions),
        transfer=Transfer(ledger, users, longest_timeout),
    )

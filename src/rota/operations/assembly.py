"""All of the operations, and how they fit together."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rota.operations.actions import Actions, UsersNeeds
from rota.operations.agents import Agents, StoredMemories
from rota.operations.apply import Applier
from rota.operations.chains import Chains
from rota.operations.controls import Controls
from rota.operations.durable import Approvals, DurableRuns
from rota.operations.grants import Grants
from rota.operations.history import History
from rota.operations.hooks import Hooks
from rota.operations.pools import Pools
from rota.operations.users import Deletion, UserSecrets
from rota.ports.host import SecretStore
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.children import Lanes
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Ledger
from rota.storage.users import Users


class Operations:
    def __init__(
        self,
        ledger: Ledger,
        heartbeat: Heartbeat,
        users: Users,
        longest_timeout: timedelta,
        unmet_needs: UsersNeeds,
        secret_store: Callable[[], SecretStore],
        public_url: Callable[[], str],
    ) -> None:
        records = ledger.records
        self.ledger, self.heartbeat, self.users = ledger, heartbeat, users
        self.public_url = public_url
        # Lists that callers are paging through, by the request for the next page.
        self.open_lists: dict[object, Any] = {}
        self.reader = ActionReader(records)
        self.admission = Admission(ledger, users)
        self.lanes = Lanes(ledger)
        self.pools = pools = Pools(records, users, self.admission)
        self.agents = agents = Agents(ledger, users)
        self.grants = grants = Grants(records, users)
        self.actions = Actions(ledger, users, agents, grants, pools, longest_timeout, unmet_needs)
        self.controls = Controls(ledger)
        self.chains = Chains(ledger, self.actions, self.controls, grants, users)
        self.memories = StoredMemories(records)
        self.secrets = UserSecrets(secret_store, users)
        self.history = History(ledger, heartbeat)
        self.hooks = Hooks(ledger, self.history, secret_store, public_url)
        self.durable = DurableRuns(ledger, self.history)
        self.approvals = Approvals(ledger)
        self.applier = Applier(
            records.clock, self.reader, users, agents, grants, pools, self.actions
        )
        self.deletion = Deletion(
            records, self.reader, agents, self.actions, self.secrets, pools, self.lanes
        )

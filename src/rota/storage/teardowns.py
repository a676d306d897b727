"""What is stored so that a poll's `on_cancel` is called however its run ends."""

from collections.abc import Iterator
from datetime import timedelta

from rota.core.entities.action import Action
from rota.core.entities.agent import Agent
from rota.core.entities.entry import Entry
from rota.core.entities.job import Job
from rota.core.ids import ActionRef
from rota.core.plan.teardowns import is_teardown
from rota.ports.store import Delete, Key, Put, Write
from rota.storage import keys
from rota.storage.actions import action_item, action_of
from rota.storage.records import Records

# In an action's partition, with a run's id. A replay needs the agent, even once it is deleted.
_AGENT = "agent#"


def creation(records: Records, teardown: Action) -> list[Write]:
    """Its entry lists no action, but lets an export and its user's deletion find it."""
    item = action_item(teardown, records.new_token())
    return [Put(item), records.put(_entry_key(teardown), Entry.of(teardown))]


def unlisting(teardown: Action) -> Write:
    return Delete(_entry_key(teardown))


def of_user(records: Records, user: str) -> Iterator[Action]:
    for entry in records.items(keys.user_partition(user), keys.ENTRY):
        ref = ActionRef(user, entry.key.sort.removeprefix(keys.ENTRY))
        if is_teardown(ref.id) and (item := records.item(keys.action(ref))):
            yield action_of(item)


def agent_writes(records: Records, job: Job, keep: bool, history: timedelta) -> list[Write]:
    if job.agent is None:
        return []
    key, expires_at = _agent_key(job.ref, job.run_id), job.ends_by + history
    return [records.put(key, job.agent, expires_at=expires_at) if keep else Delete(key)]


def kept_agent(records: Records, ref: ActionRef, run_id: str) -> Agent | None:
    return records.value(_agent_key(ref, run_id), Agent)


def _entry_key(teardown: Action) -> Key:
    return keys.of_user(teardown.user, keys.ENTRY, teardown.id)


def _agent_key(ref: ActionRef, run_id: str) -> Key:
    return keys.of_action(ref, _AGENT, run_id)

"""Where each kind of item lives. This layout is stored format: change it only with a migration."""

from datetime import datetime
from functools import lru_cache
from urllib.parse import quote, unquote

from rota.core.ids import ActionRef, parent_run
from rota.ports.store import Due, Key

# Sorts after every character that a key holds.
END = "~"

USERS = "users"
POOLS = "pools"
EXECUTOR = "executor"
CURSOR = Key(EXECUTOR, "cursor")
FAILURE_SHARDS = 4

# In the executor's partition.
SILENCE = "silence#"
# In a user's partition. Entries list the actions without any run having to write there.
ENTRY = "entry#"
AGENT = "agent#"
# A deleted agent, until all of its data is gone too.
FORMER_AGENT = "former#"
GRANT = "grant#"
PROJECT = "project#"
TALLY = "tally#"
# Each says which step holds an approval. An open one moves to the second when it ends.
APPROVAL = "approval#"
ANSWERED = "answered#"
# Each lists a lane of child runs, for as long as it lasts.
LANE = "lane#"
# In an action's partition.
ACTION = "action"
# Events that wait, and their count. They sort before their action, so an import has them first.
ACCEPTED = "accepted#"
# Those that wait no more.
EVENT = "event#"
RUN = "run#"
CHANGE = "change#"
# A child's row moves from the first to the second, the order in which an export reads them.
QUEUED = "awaiting#"
CHILD = "child#"
# Of a trigger, event, signal, rerun or `run_again`, so that it does nothing if it is sent again.
RECEIPT = "trigger#"
# These go on with a run's id.
KEPT = "kept#"
KEPT_AGENT = "agent#"
STEP = "step#"
# The paths of a long run's steps, in lists, in the order in which they began.
ORDER = "order#"
SIGNAL = "signal#"
LOG = "log#"
# Memory as a run first read it.
PINNED = "pinned#"
# An outcome that has yet to be folded into the history, by its attempt's token.
OUTCOME = "outcome#"
# The whole sort key, in an action's partition or an agent's.
MEMORY = "memory"
# In an agent's partition.
DRAFT = "draft#"
# Each says which draft has claimed a URL or a title.
FINGERPRINT = "mark#"
FEEDBACK = "feedback#"
DOCUMENT = "document#"
NOTE = "note#"


@lru_cache(maxsize=1024)
def _escaped(user: str) -> str:
    return quote(user, safe="")


def user_partition(user: str) -> str:
    return f"user#{_escaped(user)}"


def action_partition(ref: ActionRef) -> str:
    return f"action#{_escaped(ref.user)}#{ref.id}"


def agent_partition(user: str, agent_id: str) -> str:
    return f"agent#{_escaped(user)}#{agent_id}"


def failure_partition(shard: int) -> str:
    return f"failures#{shard}"


def pool_partition(name: str) -> str:
    """Of a pool's holders and waiters."""
    return f"pool#{name}"


def action_ref(partition: str) -> ActionRef:
    _, _, rest = partition.partition("#")
    user, _, action_id = rest.partition("#")
    return ActionRef(unquote(user), action_id)


def due_after(time: datetime) -> Due:
    """The position in the due index past all the entries of that time."""
    return Due(time, END)


def user(user: str) -> Key:
    return Key(USERS, _escaped(user).replace(END, "%7E"))


def pool(pool_id: str) -> Key:
    return Key(POOLS, pool_id)


def user_quota(user: str) -> Key:
    return Key(user_partition(user), "quota")


def link_secret(user: str) -> Key:
    """What the links of a user's approvals are signed with."""
    return Key(user_partition(user), "link-secret")


def census(user: str) -> Key:
    return Key(user_partition(user), "census")


def of_user(user: str, kind: str, name: str) -> Key:
    return Key(user_partition(user), kind + name)


def reservations(user: str, counter: str) -> Key:
    return of_user(user, TALLY, f"reserved#{counter}")


def top_ups(user: str, counter: str) -> Key:
    return of_user(user, TALLY, f"topped#{counter}")


def grant(user: str, grant_id: str) -> Key:
    return of_user(user, GRANT, grant_id)


def agent(user: str, agent_id: str) -> Key:
    return of_user(user, AGENT, agent_id)


def action(ref: ActionRef) -> Key:
    return Key(action_partition(ref), ACTION)


def entry(ref: ActionRef) -> Key:
    return of_user(ref.user, ENTRY, ref.id)


def of_action(ref: ActionRef, kind: str, name: str) -> Key:
    return Key(action_partition(ref), kind + name)


def outcome(ref: ActionRef, token: str) -> Key:
    return of_action(ref, OUTCOME, token)


def child(ref: ActionRef, kind: str, child_id: str) -> Key:
    """A batch's children are side by side, with none of their own between them."""
    batch, _, index = child_id.rpartition(".")
    return of_action(ref, kind, f"{batch}#{index}")


def run(ref: ActionRef, run_id: str) -> Key:
    """Of its row. Children's are kept out of the action's history."""
    return child(ref, CHILD, run_id) if parent_run(run_id) else of_action(ref, RUN, run_id)


def of_run(kind: str, run_id: str) -> str:
    """What the sort keys of a run's steps, signals or log begin with."""
    return f"{kind}{run_id}#"

"""The protocol's fixed sizes and times. docs/reference/limits.md states them for users."""

from datetime import timedelta

KB = 1024
# The most that a byte of text grows when it is escaped for JSON or a URL.
MOST_ESCAPED = 6

# Together these keep an action, and a run, well inside DynamoDB's 400 KB an item.
MAX_DEFINITION_BYTES = 64 * KB
MAX_INPUT_BYTES = 32 * KB
MAX_LIVE_INPUT_BYTES = 128 * KB
MAX_RESULT_BYTES = 256 * KB
MAX_LAST_RESULT_BYTES = 8 * KB
MAX_ERROR_BYTES = 600
MAX_LOG_BYTES = 4 * KB
MAX_JSON_DEPTH = 32
MAX_MEMORY_BYTES = 256 * KB
MAX_MEMORY_KEY_CHARACTERS = 2000

# Together these keep the largest plan, a delete, inside DynamoDB's 100 items a transaction.
MAX_ACTIVE_RUNS = 10
MAX_WAITING_SLOTS = 100
MAX_WAITING_TRIGGERS = 25
# Of those, the runs that `run_again` has asked for and whose time is yet to come.
MAX_LATER_RUNS = 20
MAX_ROWS_FOR_WAITING = 20
MAX_BACKLOG_SPANS = 5
MAX_PAUSES = 5
MAX_NOTICES = 5

MAX_STEPS = 10_000
# The largest page that `ctx.fetch` reads fits, with its headers.
MAX_STEP_CHARACTERS = 55_000_000
MAX_CHARACTERS_OF_STEPS = 70_000_000
MAX_SHOWN_ARGUMENTS_BYTES = 4 * KB
MAX_SHOWN_RESULT_BYTES = 2048 * KB
MAX_STEP_DEPTH = 20
MAX_STEP_NAME_CHARACTERS = 200
MAX_OPEN_WAITS = 1000
MAX_QUESTION_CHARACTERS = 2000
MAX_CALLS_AT_ONCE = 100
# OpenAI's largest batch of embeddings comes to just over 32 MB.
MAX_MODEL_BODY_BYTES = 40 * 1024 * KB
# The model calls that are steps by themselves. Later ones are paid for, but not saved.
MAX_SAVED_CALLS = 10_000
MAX_CHARACTERS_OF_CALLS = 40_000_000
MAX_TRANSCRIPT_CHARACTERS = 16_000_000
MAX_APPROVAL_DATA_BYTES = 128 * KB
MAX_UNREAD_SIGNALS = 100
# An attempt's stored log holds this much of its start, and then this much of its end.
MAX_LOG_START_BYTES = 1024 * KB
MAX_LOG_END_BYTES = 64 * KB
MAX_SPAN_BYTES = 256 * KB

MAX_CHILDREN = 10_000
MAX_CHILDREN_AT_ONCE = 1000
MAX_CHILD_DEPTH = 5
# Of its items, and again of its results, all of which the parent's process holds.
MAX_BYTES_OF_MAP = 64 * 1024 * KB

MAX_POOL_SIZE = 1000
MAX_USERS_OF_A_POOL = 1000
MAX_ATTEMPTS = 10
MAX_BACKFILL_SLOTS = 10_000
MAX_CHAIN_DEPTH = 5
MAX_CHAINED_PER_HOUR = 200

LONGEST_TIMEOUT = timedelta(hours=24)
# Lambda stops a worker at 15 minutes; the last one is for starting and for writing back.
LONGEST_LAMBDA_TIMEOUT = timedelta(minutes=14)
LONGEST_RUN = timedelta(days=366)
# A sleep keeps its worker if that costs less than a new invocation, which replays each saved step.
SHORT_SLEEP = timedelta(milliseconds=500)
SHORT_SLEEP_PER_STEP = timedelta(milliseconds=2)
LONGEST_RETRY_DELAY = timedelta(hours=1)
# A lease never lasts longer than this past its attempt's timeout.
LEASE_GRACE = timedelta(seconds=30)
# With either, a dead worker is noticed within two minutes: the first lease's end is found by the
# next tick, and a later one's by a wake-up of its own.
FIRST_LEASE = timedelta(seconds=55)
LATER_LEASE = timedelta(seconds=100)
RENEW_AFTER = timedelta(seconds=30)
KILL_BEFORE_LEASE_ENDS = timedelta(seconds=5)
LONGEST_FLUSH = timedelta(seconds=2)
KILL_AFTER_STOP = timedelta(seconds=10)
END_AFTER_STOP = timedelta(seconds=15)
# Later than this, a slot counts as lost to an outage rather than as slow to start.
OUTAGE = timedelta(minutes=5)

# Work that can go on in another request stops here: half of what API Gateway allows one.
REQUEST_BUDGET = timedelta(seconds=15)

# Ticks can be 119 s apart. A commit covers 30 s more than a tick does, for the index's lag.
TICK_HORIZON = timedelta(seconds=150)
COMMIT_HORIZON = timedelta(seconds=180)
LONGEST_EARLY_WAIT = timedelta(seconds=5)
SILENT_EXECUTOR = timedelta(minutes=3)

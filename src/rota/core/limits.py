"""The protocol's fixed sizes and times. docs/limits.md states them for users."""

from datetime import timedelta

KB = 1024

# Together these keep an action, and a run, well inside DynamoDB's 400 KB an item.
MAX_DEFINITION_BYTES = 64 * KB
MAX_INPUT_BYTES = 32 * KB
MAX_LIVE_INPUT_BYTES = 128 * KB
MAX_RESULT_BYTES = 256 * KB
MAX_LAST_RESULT_BYTES = 8 * KB
MAX_CHECKPOINT_BYTES = 4 * KB
MAX_ERROR_BYTES = 600
MAX_LOG_BYTES = 4 * KB
MAX_JSON_DEPTH = 32

# Together these keep the largest plan, a delete, inside DynamoDB's 100 items a transaction.
MAX_ACTIVE_RUNS = 10
MAX_WAITING_SLOTS = 100
MAX_WAITING_TRIGGERS = 25
MAX_ROWS_FOR_WAITING = 20
MAX_BACKLOG_SPANS = 5
MAX_PAUSES = 5
MAX_NOTICES = 5

MAX_ATTEMPTS = 10
MAX_BACKFILL_SLOTS = 10_000
MAX_CHAIN_DEPTH = 5
MAX_CHAINED_PER_HOUR = 200

LONGEST_TIMEOUT = timedelta(hours=24)
# Lambda stops a worker at 15 minutes; the last one is for starting and for writing back.
LONGEST_LAMBDA_TIMEOUT = timedelta(minutes=14)
LONGEST_RUN = timedelta(days=7)
LONGEST_RETRY_DELAY = timedelta(hours=1)
LEASE_GRACE = timedelta(seconds=30)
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

"""List prices in us-east-1, in dollars, before free tiers; and what is assumed beside them."""

from benchmarks.aws.meter import Used

WRITE_UNIT = 0.625e-6
READ_UNIT = 0.125e-6
SQS_REQUEST = 0.40e-6
LAMBDA_REQUEST = 0.20e-6
LAMBDA_GB_SECOND = 0.0000133334
LOG_GB = 0.50
METRIC_MONTH = 0.30
ALARM_MONTH = 0.10
DASHBOARD_MONTH = 3.00
# Three actions for each scheduled start, at $50 a million.
TEMPORAL_CLOUD_START = 3 * 50e-6

# Assumed: one invocation for each run or tick, of this length, with Lambda's own three log lines.
INVOCATION_SECONDS = 0.1
PLATFORM_LOG_BYTES = 300
# Assumed: each message is sent, received and deleted alone.
REQUESTS_A_MESSAGE = 3


def table(used: Used) -> float:
    return used.write_units * WRITE_UNIT + used.read_units * READ_UNIT


def queue(messages: float) -> float:
    return messages * REQUESTS_A_MESSAGE * SQS_REQUEST


def invocation(memory_mb: int) -> float:
    return LAMBDA_REQUEST + INVOCATION_SECONDS * memory_mb / 1024 * LAMBDA_GB_SECOND


def logs(printed_bytes: int) -> float:
    return (printed_bytes + PLATFORM_LOG_BYTES) / 2**30 * LOG_GB

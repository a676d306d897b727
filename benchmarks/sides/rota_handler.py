"""The no-op handler, which `rota serve` loads into its child processes."""

import time

from benchmarks.sides.stamps import record
from rota import Context, handler


@handler("noop")
def noop(ctx: Context) -> None:
    record(time.time(), ctx.action_id, f"{ctx.run_id}/{ctx.attempt}")

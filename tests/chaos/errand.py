"""A handler with steps and waits, which fails near its end so that a rerun has to finish it."""

import secrets
import subprocess
import time

from rota import handler
from rota.durable.endings import Fail
from tests.support.journal import Journal
from tests.support.rogue_handlers import SLEEPER

SIGNAL = "reply"
SIGNALS = 2
STEPS = ("research", "draft", "send")


@handler("errand")
def errand(ctx, config):
    journal = Journal(config["journal"])

    def work(name):
        with subprocess.Popen(SLEEPER) as child:
            journal.write(ctx, "step began", [child.pid], name, ctx.step_key)
            time.sleep(config["seconds"])
            child.kill()
        return secrets.token_hex(8)

    def step(name):
        journal.write(ctx, "step saved", [], name, ctx.step(name, work, name))

    step("research")
    ctx.sleep("1s")
    signals = [ctx.wait_for(SIGNAL) for _ in range(SIGNALS)]
    step("draft")
    answer = ctx.approval("Send it?")
    # A rerun has a copy of this step, and an id of its own.
    if ctx.step("first run", lambda: ctx.run_id) == ctx.run_id:
        raise Fail("rerun me")
    step("send")
    return {"signals": signals, "approved": answer.approved, "note": answer.note}

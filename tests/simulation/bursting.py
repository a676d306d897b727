"""A world in which two dispatchers race through bursts, while an operator meddles just before."""

from collections import Counter
from datetime import timedelta
from hashlib import sha256
from random import Random

from rota.contract.actions import PauseAction
from rota.contract.stack import RevokeGrant
from rota.core.entities.run import Outcome, Run
from rota.core.submission import Submission
from rota.engine.ready import LocalQueue, ReadAhead, due_entries
from rota.ports.runtime import WakeUp
from rota.ports.store import Put
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.records import decode
from rota.timing import format_time
from tests.simulation.checks.step import require
from tests.simulation.faults import HARMFUL, Faults
from tests.simulation.loop import START, Actor, Loop
from tests.simulation.operators import CALLER
from tests.simulation.store import FaultyStore
from tests.simulation.world import assemble, is_calm, result_of
from tests.support.operations import ask

FINISHED = "a finished run is not repeated"
OBEYED = "a change before the slot is obeyed"
TRUE_TIMES = "a run's times are true"
_ACTIONS, _BURSTS, _GROUP = 12, 8, 4
_FAULTS = {
    name: HARMFUL[name] for name in HARMFUL if name.startswith(("commit", "tr", "th", "sta"))
}


def simulate_bursting(seed, show=None):
    return result_of(seed, _World(seed))


class _World:
    """Also the observer of its store, and the runner of its handlers."""

    def __init__(self, seed):
        self.loop, self.random = loop, random = Loop(), Random(seed)
        self.faults, self.calm = Faults(loop, random, {}), is_calm(seed)
        self.counts, self.most_writes, self.trace = Counter(), 0, sha256()
        self.app = assemble(loop, random, FaultyStore(self.faults, self), LocalQueue(), self)
        self.operations = self.app.operations
        self.actions, self.revoked_at, self.rows = {}, {}, {}
        # By action and run: who saved an outcome while its lease lasted, and what that was.
        self.saved = {}

    def play(self):
        self.loop.spawn(Actor("operator"), self._set_up)
        self.loop.run_for(59)
        self.faults.chances = {} if self.calm else _FAULTS | {"killed": 0.01}
        for _ in range(_BURSTS):
            for _ in range(2):
                self._at(0.15, "worker", self._dispatch)
                self._at(self.random.uniform(0.6, 1.1), "operator", self._meddle)
            self.loop.run_for(60)
        self.faults.cease()
        for _ in range(2):
            # Longer than any stall.
            self.loop.run_for(660)
            self._at(0.15, "worker", self._dispatch)
        self.loop.run_for(30)
        for (action_id, run_id), (_, outcome) in self.saved.items():
            row = self.rows.get((action_id, run_id))
            is_kept = row and (row.result, row.finished_at) == (outcome.result, outcome.ended_at)
            require(is_kept or action_id not in self.actions, FINISHED, "{} is lost", run_id)

    def _set_up(self):
        schedule = {"every": "1m", "startAt": format_time(START + timedelta(minutes=1))}
        for number in range(_ACTIONS):
            config = {"scheduledType": "simulated", "schedule": schedule | {"retryDelay": "1s"}}
            action = Submission.read({"id": f"a{number}", "taskConfig": config})
            self.operations.actions.submit(CALLER, action)

    def _dispatch(self):
        """What a dispatcher does from just before a slot, in the same order."""
        worker, store, loop = self.app.worker, self.app.store, self.loop
        ahead, saved = ReadAhead(store, worker.plan_ahead), []
        ahead.read_more(loop.now())
        self.counts["claims planned"] += sum(bool(each.start) for each in ahead.actions.values())
        loop.sleep(max(0, 1 - (loop.now() - loop.actor.began_at).total_seconds()))
        refs = [keys.action_ref(due.partition) for due in due_entries(store, None, loop.now())]
        self.random.shuffle(refs)
        for group in (refs[at : at + _GROUP] for at in range(0, len(refs), _GROUP)):
            loop.actor.claimed_at = loop.now()
            claims = worker.claim_together(group, ahead.actions)
            claims = claims or [worker.claim(WakeUp(ref)) for ref in group]
            starts = [(each, each.committed.plan.start) for each in claims if each]
            attempts = [worker.attempt(claim, run, None) for claim, run in starts if run]
            saved += worker.save_together(attempts)
            for attempt in (each for each in attempts if each not in saved):
                attempt.finish()
        if saved and not worker.finish_together(saved):
            for attempt in saved:
                attempt.finish()

    def _meddle(self):
        action, operations = self.random.choice([*self.actions.values()]), self.operations
        [change] = self.random.choices(["pause", "edit", "revoke", "delete"], [4, 4, 3, 1])
        if change == "pause":
            ask(operations, CALLER, PauseAction(action.id, until="in 20s"))
        elif change == "edit":
            operations.actions.patch(CALLER, action.id, {"title": str(self.random.random())})
        elif change == "revoke":
            ask(operations, CALLER, RevokeGrant(action.grant_id))
        else:
            operations.actions.delete(CALLER, action.id)

    def run(self, job, supervisor):
        # A real runner kills at once a handler whose worker has stalled for so long.
        if supervisor.lease_until <= self.loop.now():
            return Outcome("try_again", error="its lease was not renewed")
        require((job.action_id, job.run_id) not in self.saved, FINISHED, "{} again", job.run_id)
        self.faults.step()
        kind = "succeeded" if self.random.random() < 0.9 else "try_again"
        return Outcome(kind, result=self.random.getrandbits(48))

    def committed(self, actor, since, writes):
        now, self.most_writes = self.loop.now(), max(self.most_writes, len(writes))
        self.trace.update(f"{now} {[each.key for each in writes]}".encode())
        for write in writes:
            sort, name = write.key.sort, keys.action_ref(write.key.partition).id
            if not isinstance(write, Put):
                if sort == keys.ACTION:
                    del self.actions[name]
            elif sort == keys.ACTION:
                self._changed(actor, self.actions.get(name), action_of(write.item))
            elif sort.startswith(keys.GRANT) and "revoked_at" in write.item.body:
                self.revoked_at.setdefault(sort.removeprefix(keys.GRANT), now)
            elif sort.startswith(keys.OUTCOME) and name in self.actions:
                run = self.actions[name].attempt(sort.removeprefix(keys.OUTCOME))
                if run and now < run.until:
                    self.saved[name, run.id] = actor, decode(write.item, Outcome)
            elif sort.startswith(keys.RUN):
                row = self.rows[name, sort.removeprefix(keys.RUN)] = decode(write.item, Run)
                if saver := self.saved.get((name, row.id)):
                    self.counts[f"outcomes {'folded' if saver[0] is actor else 'recovered'}"] += 1

    def _changed(self, actor, before, after):
        self.actions[after.id] = after
        for run in after.active:
            if not run.token or before.attempt(run.token):
                continue
            is_revoked = self.revoked_at.get(after.grant_id, actor.claimed_at) < actor.claimed_at
            is_paused = run.attempts == 1 and before.pause_at(run.slot)
            is_stale = before.definition != after.definition
            require(not (is_revoked or is_paused or is_stale), OBEYED, "{} started", run.id)
            is_true = run.attempts > 1 or run.started_at >= actor.claimed_at
            require(is_true, TRUE_TIMES, "{} did not start at {}", run.id, run.started_at)

    def read(self, *arguments):
        """Only the protocol's own world checks reads."""

    def _at(self, seconds, role, work):
        self.loop.after(seconds, self.loop.spawn, Actor(role), work)

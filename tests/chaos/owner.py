"""The errands' owner, who signals, answers and reruns them while their workers are killed."""

from collections import Counter

from tests.chaos.errand import SIGNAL, SIGNALS


class Owner:
    """A request that the store was too busy for is made again at the next look."""

    def __init__(self, world, random, action_ids):
        self._world, self._random = world, random
        self._open, self._signalled = list(action_ids), Counter()
        # What each action's rerun should return.
        self.told = {
            each: {
                "signals": [f"{each}/{number}" for number in range(SIGNALS)],
                "approved": random.random() < 0.5,
                "note": f"for {each}",
            }
            for each in action_ids
        }

    def look(self, now, eagerness=1):
        """Do each thing that there is to do with that chance, so that some come before the wait."""
        self._world.clock.time = now
        for approval in self._list("/approvals"):
            if self._random.random() < eagerness:
                told = self.told[approval["actionId"]]
                verdict = "approve" if told["approved"] else "reject"
                self._post(f"/approvals/{approval['id']}/{verdict}", note=told["note"])
        for action_id in [each for each in self._open if self._random.random() < eagerness]:
            for run in self._list(f"/actions/{action_id}/runs")[:1]:
                self._tend(action_id, run)

    def _tend(self, action_id, run):
        path = f"/actions/{action_id}/runs/{run['id']}"
        if run["finishedAt"]:
            if run["status"] != "failed" or self._post(f"{path}/rerun", idempotencyKey="once"):
                self._open.remove(action_id)
            return
        for data in self.told[action_id]["signals"][self._signalled[action_id] :]:
            # Twice, as by a sender that lost the first reply.
            signal = {"data": data, "idempotencyKey": data}
            if not all(self._post(f"{path}/signals/{SIGNAL}", **signal) for _ in range(2)):
                return
            self._signalled[action_id] += 1

    def _list(self, path):
        return (self._request("GET", path) or {}).get("items", [])

    def _post(self, path, **body):
        return self._request("POST", path, body)

    def _request(self, method, path, body=None):
        status, reply = self._world.request(method, path, body)
        assert status < 300 or status == 503, reply
        return reply if status < 300 else None

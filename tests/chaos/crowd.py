"""Two users who crowd one small pool, under a daily quota, while the workers are killed."""

import fcntl
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rota import handler
from rota.core.ids import Caller

SIZE = 3


@handler("crowd")
def crowd(ctx, config):
    """Locks one of `SIZE` files, which the kernel unlocks however the process ends."""
    folder = Path(config["folder"])
    with ExitStack() as stack:
        seats = [stack.enter_context((folder / f"seat{n}").open("w")) for n in range(SIZE)]
        with (folder / "door").open("w") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            if not any(map(_sit, seats)):
                (folder / "overfull").touch()
        time.sleep(config["seconds"])


def _sit(seat):
    with suppress(BlockingIOError):
        fcntl.flock(seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class Crowd:
    def __init__(self, world, folder, count):
        self._world, self._folder = world, folder
        self._users = {f"c{n}": "light" if n % 10 == 3 else "heavy" for n in range(count)}

    def gather(self, times, random):
        """One run for each action, at one of the times."""
        world = self._world
        world.call("PUT", "/pools/crowd", {"concurrency": SIZE})
        for user in set(self._users.values()):
            limits = {"maxRunsPerDay": len(self._users), "maxConcurrentRuns": SIZE}
            world.call("PUT", f"/users/{user}/limits", limits)
        for name, user in self._users.items():
            schedule = {"at": f"{random.choice(times):%FT%TZ}", "timeout": "20s"}
            schedule |= {"maxAttempts": 10, "retryDelay": "1s"}
            task = {"scheduledType": "crowd", "schedule": schedule, "folder": str(self._folder)}
            task["seconds"] = random.uniform(0, 0.6)
            body = {"id": name, "pool": "crowd", "taskConfig": task}
            world.call("POST", "/actions", body, caller=Caller(user))

    def runs(self):
        return [
            run
            for name, user in self._users.items()
            for run in self._world.items(f"/actions/{name}/runs", caller=Caller(user))
        ]

    def problems(self, runs):
        world, wanted = self._world, len(self._users)
        pool = world.call("GET", "/pools/crowd")
        counted = sum(each["tally"] for each in world.items("/export") if "#runs#" in each["sort"])
        succeeded = sum(run["status"] == "succeeded" for run in runs)
        promises = {
            "the pool was over its size": not (self._folder / "overfull").exists(),
            "a place was lost, or a run left in line": pool["running"] == pool["waiting"] == 0,
            f"starved: {succeeded} of the pool's {wanted} runs succeeded": succeeded == wanted,
            f"the quota counted {counted} of {wanted} runs": counted == wanted,
        }
        return [problem for problem, is_kept in promises.items() if not is_kept]

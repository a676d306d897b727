"""At their largest, items and commits still fit DynamoDB."""

from rota.core import limits
from rota.core.entities.run import Outcome
from rota.ports.store import MAX_WRITES, Put

ITEM_BYTES = 400 * 1024
TRANSACTION_BYTES = 4 * 1024 * 1024
# Text that grows sixfold when it is escaped.
ESCAPED = "\x01"


def size(write):
    if not isinstance(write, Put):
        return 0
    item = write.item
    return len("".join([*item.key, *item.key, item.body, *item.attributes.values()]).encode()) + 200


def test_the_fullest_action_and_its_deletion_fit(world, monkeypatch):
    commits, commit = [], world.store.commit
    monkeypatch.setattr(world.store, "commit", lambda w: commits.append(w) or commit(w))
    block = {"overlap_policy": "allow", "max_attempts": 10, "timeout": "1d", "retry_delay": "1s"}
    world.create(config={"pad": "x" * 63_000}, **block)
    world.call("POST", "/actions/a/pause", {"reason": "😀" * 500})
    for day in range(10, 14):
        world.call("POST", "/actions/a/pause", {"reason": "😀" * 500, "from": f"2028-01-{day}"})

    def trigger():
        world.call("POST", "/actions/a/trigger", {"input": {"pad": "x" * 3700}})

    for _ in range(limits.MAX_ACTIVE_RUNS):
        trigger()
    failure = Outcome("try_again", error=ESCAPED * 5000)
    for _ in range(limits.MAX_ATTEMPTS - 1):
        for claim in world.claims():
            world.finish(claim, failure)
        world.advance("1h")
    last, *_ = world.claims()
    result = {"a": "x" * 8000, "b": "x" * (limits.MAX_RESULT_BYTES - 8100)}
    world.finish(last, Outcome("succeeded", result=result, log=ESCAPED * limits.MAX_LOG_BYTES))
    world.call("POST", "/actions/a/resume")
    for _ in range(limits.MAX_WAITING_TRIGGERS):
        trigger()
    world.advance("3h")
    world.call("DELETE", "/actions/a")

    assert 250_000 < max(size(write) for writes in commits for write in writes) < ITEM_BYTES
    assert 35 < max(map(len, commits)) <= MAX_WRITES
    assert max(sum(map(size, writes)) for writes in commits) < TRANSACTION_BYTES

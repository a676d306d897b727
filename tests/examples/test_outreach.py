import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cli import items, own_folder, rota
from tests.support.folders import own_tests
from tests.support.outreach import EXAMPLE, services
from tests.support.serve import PATIENCE_SECONDS, ROTA, serve

__all__ = ["own_folder"]


@pytest.mark.slow
def test_the_example_survives_a_sigkill_at_each_stage(monkeypatch):
    began = datetime.now(UTC)

    def tick(minutes):
        """Each is more than a lease, and a back-off, after the last."""
        return ["tick", str(EXAMPLE), "--now", (began + timedelta(minutes=minutes)).isoformat()]

    def kill_at(path, minutes, nth=1):
        with (
            served.holding(path, nth) as arrived,
            subprocess.Popen([*ROTA, *tick(minutes)]) as worker,
        ):
            has_arrived = arrived.wait(PATIENCE_SECONDS)
            worker.kill()
        assert has_arrived

    with services() as served:
        monkeypatch.setenv("SERVICES_URL", served.url)
        kill_at("/search", -20)
        kill_at("/research", -10, nth=2)
        with serve(".rota/rota.db", EXAMPLE) as server:
            server.wait_for("outreach  pending  sleeps until")
            server.process.kill()
        kill_at("/notices", 1450)
        rota(*tick(1460))
        (approval,) = items("approvals")
        assert f"rota approve {approval['id']}" in served.calls("/notices")[-1].body.decode()
        rota("approve", "outreach")
        kill_at("/send", 1470, nth=2)
        rota(*tick(1480))

    (run,) = items("history", "outreach")
    assert (run["status"], run["result"]["sent"], run["attempts"]) == ("succeeded", 2, 4)
    # Only the call that was in flight at a kill is made again, and a send keeps its key.
    assert len(served.calls("/search")) == 2
    researched = [each.json()["company"] for each in served.calls("/research")]
    assert researched == ["voltaic", "sodium-works", "sodium-works"]
    first, killed, again = (each.headers["Idempotency-Key"] for each in served.calls("/send"))
    assert first != killed == again


def test_the_examples_own_tests_pass():
    assert "2 passed" in own_tests(EXAMPLE)

import subprocess
from datetime import UTC, datetime, timedelta

from tests.support.cli import items, own_folder, rota
from tests.support.folders import ROOT
from tests.support.outreach import services
from tests.support.serve import PATIENCE_SECONDS, ROTA

__all__ = ["own_folder"]

EXAMPLE = ROOT / "examples" / "buyer"
MODEL = "/v1/chat/completions"


def test_the_agent_survives_a_sigkill_waits_for_approval_and_stops_at_its_cap(monkeypatch):
    # All within one day of the budget.
    began = (datetime.now(UTC) + timedelta(days=1)).replace(hour=1)

    def tick(minutes):
        return ["tick", str(EXAMPLE), "--now", (began + timedelta(minutes=minutes)).isoformat()]

    with services(EXAMPLE) as served:
        monkeypatch.setenv("SERVICES_URL", served.url)
        with served.holding("/quote") as arrived, subprocess.Popen([*ROTA, *tick(0)]) as worker:
            has_arrived = arrived.wait(PATIENCE_SECONDS)
            worker.kill()
        assert has_arrived
        rota(*tick(10))
        (approval,) = items("approvals")
        assert approval["data"]["arguments"] == {"part": "hinge", "quantity": 40}
        assert not served.calls("/order")
        rota("approve", "restock")
        rota("trigger", "restock")
        rota(*tick(20))

    stopped, done = sorted(items("history", "restock"), key=lambda run: run["status"])
    assert (done["status"], done["result"]) == ("succeeded", "The order: placed")
    # With the calls of the attempt that was killed.
    assert (done["usage"]["modelCalls"], done["usage"]["usd"]) == (4, 0.0135)
    assert stopped["status"] == "failed"
    assert "$0.025 a day" in stopped["error"]
    assert len(served.calls(MODEL)) == 4 + stopped["usage"]["modelCalls"]
    assert (len(served.calls("/stock")), len(served.calls("/order"))) == (2, 1)
    killed, again = (each.headers["Idempotency-Key"] for each in served.calls("/quote")[:2])
    assert killed == again
    told = [each.json()["title"] for each in served.calls("/notices")]
    assert {"restock needs approval", "restock has spent its budget"} <= set(told)

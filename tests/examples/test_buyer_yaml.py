import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cli import items, own_folder, rota
from tests.support.folders import ROOT
from tests.support.outreach import services
from tests.support.serve import PATIENCE_SECONDS, ROTA

__all__ = ["own_folder"]

EXAMPLE = ROOT / "examples" / "buyer-yaml"
MODEL = "/v1/chat/completions"


@pytest.mark.slow
def test_the_agent_survives_a_sigkill_waits_for_approval_and_stops_at_its_cap(monkeypatch):
    # All within one day of the budget.
    began = (datetime.now(UTC) + timedelta(days=1)).replace(hour=1)

    def tick(minutes):
        return ["tick", str(EXAMPLE), "--now", (began + timedelta(minutes=minutes)).isoformat()]

    def tools_called():
        sent = (each.json() for each in served.calls("/mcp"))
        return [each["params"]["name"] for each in sent if each["method"] == "tools/call"]

    with services(EXAMPLE.with_name("buyer")) as served:
        monkeypatch.setenv("SERVICES_URL", served.url)
        quoting = served.holding("/mcp", having=b'"quote"')
        with quoting as arrived, subprocess.Popen([*ROTA, *tick(0)]) as worker:
            has_arrived = arrived.wait(PATIENCE_SECONDS)
            worker.kill()
        assert has_arrived
        rota(*tick(10))
        (approval,) = items("approvals")
        assert approval["data"]["arguments"] == {"part": "hinge", "quantity": 40}
        # Only the call that was in flight at the kill is made again.
        assert tools_called() == ["low_stock", "quote", "quote"]
        rota("approve", "restock")
        rota(*tick(20))
        assert (tools_called()[3:], len(served.calls(MODEL))) == (["order"], 4)
        transcript = rota("steps", "restock").out
        assert "messages of call 1, and adds:" in rota("transcript", "restock").out
        rota("trigger", "restock")
        rota(*tick(30))

    assert 'quote({"part": "hinge"})' in transcript
    assert [each.json()["markdown"] for each in served.calls("/messages")] == [
        "The order: placed\n"
    ]
    stopped, done = sorted(items("history", "restock"), key=lambda run: run["status"])
    assert (done["status"], stopped["status"]) == ("succeeded", "failed")
    assert "$0.027 a day" in stopped["error"]
    assert stopped["usage"]["modelCalls"] == len(served.calls(MODEL)) - 4 == 2
    assert done["usage"]["usd"] + stopped["usage"]["usd"] <= 0.027
    told = [each.json()["title"] for each in served.calls("/notices")]
    assert {"restock needs approval", "restock has spent its budget", "restock is failing"} <= set(
        told
    )

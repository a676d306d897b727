"""The README's first example, on real workers."""

import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cli import items, own_folder, rota
from tests.support.folders import ROOT
from tests.support.providers import KEY, provider
from tests.support.serve import PATIENCE_SECONDS, ROTA

__all__ = ["own_folder"]

EXAMPLE = ROOT / "examples" / "buyer"
ORDER = {"part": "hinge", "quantity": 40}
SCRIPT = [("low_stock", {})], [("quote", {"part": "hinge"})], [("order", ORDER)], "Ordered."


def test_the_readme_shows_its_files():
    shown = re.findall(r"(?s)```(?:python|yaml)\n(.*?)```", (ROOT / "README.md").read_text())
    assert shown[:2] == [(EXAMPLE / name).read_text() for name in ("restock.py", "rota.yaml")]


@pytest.mark.slow
def test_the_agent_survives_a_sigkill_waits_for_approval_and_stops_at_its_cap(monkeypatch):
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    monday = today + timedelta(days=7 - today.weekday())

    def tick(minutes):
        return ["tick", str(EXAMPLE), "--now", (monday + timedelta(minutes=minutes)).isoformat()]

    def before(_):
        if len(server.requests) == 2:
            worker.kill()
            worker.wait()
            return None, {}, []
        if len(server.calls) == len(SCRIPT):
            # The next run's model never stops.
            server.script, server.tokens_out = SCRIPT[:1], 12_000
        return None

    with provider(*SCRIPT, before=before) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        with subprocess.Popen([*ROTA, *tick(0)]) as worker:
            assert worker.wait(PATIENCE_SECONDS) < 0
        rota(*tick(10))
        assert ([each["data"] for each in items("approvals")], len(server.calls)) == ([ORDER], 3)
        rota("approve", "restock")
        rota("trigger", "restock")
        rota(*tick(20))

    stopped, done = sorted(items("history", "restock"), key=lambda run: run["status"])
    assert (done["result"], done["attempts"]) == ("Ordered.", 2)
    assert (stopped["status"], "over the limit" in stopped["error"]) == ("failed", True)
    assert stopped["usage"]["modelCalls"] == len(server.calls) - len(SCRIPT)
    assert 0.8 < done["usage"]["usd"] + stopped["usage"]["usd"] <= 1

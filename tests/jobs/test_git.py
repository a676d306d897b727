"""An engineer applies 40 workflow files from CI, to staging and to production."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.cli import items, rota
from tests.support.serve import serve
from tests.support.web import loopback

SECTION = "reference/yaml.md", "Apply from CI"


def test_forty_workflows_go_to_staging_and_production(how_to, monkeypatch):
    sales, churn = Path("workflows/daily-sales.yaml"), Path("workflows/weekly-churn.yaml")
    for n in range(38):
        Path(f"workflows/w{n}.yaml").write_text(churn.read_text().replace("weekly-churn", f"w{n}"))
    with (
        loopback(lambda request: (200, {}, "{}")) as engine,
        serve("staging.db") as staging,
        serve("production.db") as production,
    ):
        monkeypatch.setenv("ENGINE_URL", engine.url)
        monkeypatch.setenv("STAGING", staging.url)
        monkeypatch.setenv("PRODUCTION", production.url)

        assert "40 actions" in how_to.run("validate").out
        assert "40 to create" in how_to.run("apply workflows --dry-run").out
        assert items("list", "--url", staging.url) == []
        assert staging.url in how_to.run("apply").out
        assert "succeeded" in how_to.run("trigger").out
        assert "/workflows/daily-sales/run" in [request.path for request in engine.requests]
        assert items("list", "--url", production.url) == []
        assert "40 created" in how_to.run("apply").out

        monkeypatch.setenv("ROTA_URL", staging.url)
        assert rota("apply", "workflows", "--json").json["changes"] == []
        assert "daily-sales.yaml" in rota("update", "daily-sales", "--jitter", "1m", status=1).err
        rota("pause", "daily-sales")

        sales.write_text(sales.read_text().replace("emea", "apac"))
        kept = churn.read_text()
        churn.write_text(kept.replace("schedule:", "schedul:"))
        assert "weekly-churn.yaml:3: schedul" in rota("apply", "workflows", status=1).err
        assert "emea" in rota("show", "daily-sales").out

        churn.unlink()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        job = subprocess.run(
            ["sh", "ci.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert job.returncode == 0, job.stderr
        assert '"apac"' in job.stdout
        states = {each["id"]: each["state"] for each in items("list")}
        assert (states["daily-sales"], states["weekly-churn"]) == ("paused", "disabled")
        assert items("history", "daily-sales", "--trigger", "manual")[0]["status"] == "succeeded"
        assert len(items("list", "--state", "scheduled", "--url", production.url)) == 40

        churn.write_text(kept)
        assert "1 enabled" in rota("apply", "workflows").out

"""What a probe and Prometheus get from a real `rota serve`."""

import re

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import action, create, rota
from tests.support.folders import ROOT
from tests.support.serve import serve

RUNBOOK = (ROOT / "docs/how-to/runbook.md").read_text()


def test_healthz_is_open_and_metrics_are_behind_the_token():
    create(action("secret-name", "daily", userId="ann"))
    with serve(".rota/rota.db", "--token", "t") as server:

        def get(path, **headers):
            return urllib3.request("GET", server.url + path, headers=headers, retries=False)

        probe = get("/healthz", Host="10.0.0.7")
        assert (probe.status, probe.json()) == (200, {"status": "ok"})
        assert [get(path).status for path in ("/metrics", "/health")] == [401, 401]
        server.wait_for("succeeded")
        scrape = get("/metrics", Authorization="Bearer t")
        rota("tick", "--now", "2999-01-01")
        probe = get("/healthz")
        assert (probe.status, probe.json()) == (503, {"status": "ahead"})

    assert scrape.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(scrape.data.decode())
    samples = [sample for family in families for sample in family.samples]
    assert {label for sample in samples for label in sample.labels} == {"le"}
    values = {sample.name: sample.value for sample in samples}
    ones = ("runs_started_total", "runs_succeeded_total", "run_delay_seconds_count", "healthy")
    assert [values[f"rota_{name}"] for name in ones] == [1] * 4
    assert values["rota_runs_failed_total"] == values["rota_overdue_actions"] == 0

    [group] = yaml.safe_load(re.search(r"(?s)```yaml\n(groups:.*?)```", RUNBOOK)[1])["groups"]
    watched = {name for rule in group["rules"] for name in re.findall(r"rota_\w+", rule["expr"])}
    assert set() < watched <= values.keys()

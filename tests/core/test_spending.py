"""Where the money went, in `stats` and in reports."""

from datetime import date

import pytest

import rota
from rota.core.entities.agent import Agent
from rota.core.entities.run import Run, Usage
from rota.core.entities.transcript import MAX_PARTS_OF_USAGE
from rota.core.spending import Spending
from tests.support.world import START, World

PRICE = {"input": 1000, "output": 0}


@rota.handler("dollars")
def dollars(ctx, config):
    def call(model, usd):
        with ctx.spend(model=model, price=PRICE, input_tokens=5000, output_tokens=0) as paid:
            paid.used(input_tokens=usd * 1000, output_tokens=0)

    for model, usd in config["calls"]:
        ctx.step("call", call, model, usd)
        ctx.sleep(config.get("gap", 0))


def spending_world(budget, days="2d1h"):
    world = World()
    world.call("POST", "/agents", {"id": "s", "budget": budget})
    body, calls = {"agentId": "s"}, [["small", 1], ["large", 2]]
    world.create("daily", {"cron": "0 9 * * *"}, type="dollars", config={"calls": calls}, body=body)
    world.run_for(days)
    return world


def groups(world, by, **query):
    found = world.call("GET", "/stats", by=by, **query)["groups"]
    return [(each["name"], each["usage"]["usd"], each["usage"]["modelCalls"]) for each in found]


def test_spending_is_grouped_by_the_model_and_day_of_each_call_even_in_a_run_that_waits():
    world = spending_world({"usd_per_month": 50}, "1h")
    config = {"calls": [["small", 3], ["small", 4]], "gap": "2d"}
    world.create(
        "slow", {"cron": "0 10 4 1 *"}, type="dollars", config=config, body={"agentId": "s"}
    )
    world.call("POST", "/actions/daily/pause")
    world.run_for("3d")

    assert groups(world, "model") == [("small", 8, 3), ("large", 2, 1)]
    assert groups(world, "action") == [("slow", 7, 2), ("daily", 3, 2)]
    assert groups(world, "agent") == [("s", 10, 4)]
    assert groups(world, "day") == [
        ("2027-01-04", 6, 3),
        ("2027-01-05", 0, 0),
        ("2027-01-06", 4, 1),
        ("2027-01-07", 0, 0),
    ]
    assert world.refused("GET", "/stats", by="colour")["problems"][0]["field"] == "by"


@pytest.mark.parametrize(
    ("budget", "limit"), [({"usd_per_month": 50}, 50), ({"usd_per_day": 10}, 310), ({}, None)]
)
def test_the_month_is_projected_beside_its_budget_however_short_the_period(budget, limit):
    world = spending_world(budget)
    month = {"agentId": "s", "unit": "usd", "spent": 9, "projected": 28 * 3, "budget": limit}

    assert world.call("GET", "/stats")["months"] == [month]
    assert world.call("GET", "/stats", by="day", since="2h")["months"] == [month]
    assert groups(world, "day", since="2h") == [("2027-01-06", 3, 2)]
    assert world.call("GET", "/stats", since="2h")["months"] == []


def run_with(usage):
    return Run(id="r", action_id="a", trigger="manual", slot=START, status="failed", usage=usage)


def test_what_a_run_has_no_model_for_still_counts():
    parts = (Usage(10, 0, 1).as_part(f"2027-01-04 m{n}") for n in range(MAX_PARTS_OF_USAGE + 2))
    spending = Spending([run_with(sum(parts, Usage())), run_with(Usage(100, 0, 1))])
    first, *others = spending.by("model", date(2027, 1, 4))

    assert (first.name, first.usage, len(others)) == ("unknown", Usage(120, 0, 3), 40)


def test_weekly_work_on_a_model_with_no_price_is_projected_by_the_week_in_tokens():
    agent = Agent.read({"id": "s", "budget": {"per_month": 2000}})
    month = Spending([run_with(Usage(700, 0, 1))]).month(agent, date(2027, 1, 5))

    assert (month.unit, month.projected, month.is_heading_over) == ("tokens", 3400, True)


def test_a_report_says_the_same():
    world = spending_world({"usd_per_month": 50})
    world.create("report", {"cron": "0 0 1 6 *"}, type="report", body={"agentId": "s"})
    world.call("POST", "/actions/report/trigger")
    world.run_for("1m")
    (document,) = world.items("/agents/s/documents")
    text = world.call("GET", f"/agents/s/documents/{document['id']}")["content"]

    assert "This month: $9.00, and heading for $84.00, with a budget of $50.00" in text
    assert "Model **large**: $6.00 in 3 calls" in text
    assert "Action **daily**: $9.00 in 6 calls" in text

"""Pools at the terminal, with real handlers' processes."""

from pathlib import Path

from rota import Client
from rota.adapters.clocks import SystemClock
from tests.support.cli import action, create, items, rota
from tests.support.world import World

YAML = """\
kind: pool
id: llm
concurrency: 1
""" + "".join(
    f"---\nkind: action\nid: {name}\ntype: cleanup\nschedule: manual\npool: llm\n" for name in "abc"
)


def test_a_tick_sees_a_pools_whole_line_through():
    Path("pools.yaml").write_text(YAML)
    assert "1 pool, 0 agents and 3 actions" in rota("validate", "pools.yaml").out
    rota("apply", "pools.yaml")
    for name in "abc":
        rota("trigger", name)
    rota("tick")

    runs = sorted((items("history", name)[0] for name in "abc"), key=lambda run: run["startedAt"])
    assert [run["status"] for run in runs] == ["succeeded"] * 3
    assert all(runs[n]["finishedAt"] <= runs[n + 1]["startedAt"] for n in range(2))
    assert "0 of 1 permit taken, 0 waiting" in rota("pools").out
    assert "0 of 4 permits" in rota("pools", "set", "llm", "--concurrency", "4").out
    create(action("d", pool="llm"))
    assert "llm" in rota("show", "d").out
    rota("update", "d", "--pool", "")
    assert [each["pool"] for each in items("list")] == ["llm", "llm", "llm", None]
    assert "in use by a (user default)" in rota("pools", "delete", "llm", "--yes", status=1).err
    rota("delete", "a", "b", "c", "--yes")
    rota("pools", "delete", "llm", "--yes")
    assert items("pools") == []


def test_an_unknown_pool_is_shown_at_its_line():
    Path("pools.yaml").write_text(YAML.replace("pool: llm", "pool: lmm", 1))
    assert "pools.yaml:9" in rota("validate", "pools.yaml").err
    assert "pools.yaml:9" in rota("apply", "pools.yaml", status=1).err


def test_create_says_how_a_pool_is_made():
    assert "rota pools set" in create({"kind": "pool", "id": "llm"}, status=1).err


def test_with_no_server_a_wait_runs_those_ahead_of_it():
    with Client(db="rota.db") as client:
        client.pools.create("llm", 1)
        for name in "abc":
            client.actions.create(name, type="cleanup", schedule="manual", pool="llm")
        runs = [client.actions.trigger(name) for name in "abc"]
        world = World(database="rota.db")
        world.clock.time = SystemClock().now()
        [first] = world.claims()
        shown = rota("--db", "rota.db", "pools").out
        assert (shown.count("running"), shown.count("waiting")) == (1, 3)
        assert all(run.id in shown for run in runs)
        world.finish(first)
        world.store.close()

        assert [client.runs.wait(run, timeout=30).status for run in runs[::-1]] == ["succeeded"] * 3

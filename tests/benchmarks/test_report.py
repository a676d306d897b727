from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import plot
from benchmarks.__main__ import MEASURES, PAGE, UNPUBLISHED, main
from benchmarks.aws import runs
from benchmarks.report import beside_peer, compared, percentile, seconds, table, with_block
from benchmarks.sides.stamps import Starts, starts
from benchmarks.stack import Stack
from rota.adapters.sqlite import SqliteStore


@pytest.mark.parametrize(("percent", "value"), [(0, 1), (50, 500), (99, 990), (100, 1000)])
def test_percentile(percent, value):
    assert percentile(range(1000, 0, -1), percent) == value


@pytest.mark.parametrize(
    ("values", "ratio", "result"),
    [
        ([1, 3], "3 times lower", "met"),
        ([1, 2.9], "2.9 times lower", "**missed**"),
        ([4, 1], "4 times higher", "**missed**"),
        ([1], None, None),
    ],
)
def test_a_target_beside_the_peer_is_judged_only_with_the_peer(values, ratio, result):
    row = beside_peer("Get", values, seconds, least=3)
    assert (row.get("Ratio"), row.get("Result")) == (ratio, result)


def test_a_table_has_the_columns_of_all_its_rows():
    rows = [compared("Tick", 0.013, 0.01, 1.2), beside_peer("Get", [0.002, 1.5], seconds)]
    assert table(rows).splitlines() == [
        "| Measure | Rota | Temporal | Ratio | Target | Result |",
        "| --- | --- | --- | --- | --- | --- |",
        "| Tick | 13 ms against 10 ms |  | 1.3 times | at most 1.2 times | **missed** |",
        "| Get | 2 ms | 1.5 s | 750 times lower |  |  |",
    ]


def test_only_the_named_block_is_replaced():
    page = "<!-- a -->old<!-- /a --> prose <!-- b -->kept<!-- /b -->"
    assert with_block(page, "a", "new") == page.replace("old", "\n\nnew\n\n")
    with pytest.raises(ValueError, match="no <!-- c -->"):
        with_block(page, "c", "new")


def test_each_measure_is_listed_and_has_its_block_in_the_manual():
    modules = Path(plot.__file__).with_name("measures").glob("[a-z]*.py")
    assert {module.stem for module in modules} == set(MEASURES)
    for name in {"machine", *MEASURES} - {*UNPUBLISHED}:
        assert "a new table" in with_block(PAGE.read_text(encoding="utf-8"), name, "a new table")


def test_the_manual_gets_no_verdict_and_no_earlier_release(monkeypatch, tmp_path, capsys):
    (page := tmp_path / "figures.md").write_text(PAGE.read_text(encoding="utf-8"))
    monkeypatch.setattr("benchmarks.__main__.PAGE", page)
    monkeypatch.setattr("sys.argv", ["benchmarks", "--write", "--no-peer", "released", "tools"])
    for name in ("released", "tools"):
        rows = [compared(f"Row of {name}", 2, 1, 1.5)]
        monkeypatch.setattr(f"benchmarks.measures.{name}.measure", lambda _, rows=rows: rows)
    main()
    assert capsys.readouterr().out.count("**missed**") == 2
    written = page.read_text()
    assert "| Row of tools | 2 s against 1 s | 2 times | at most 1.5 times |\n" in written
    assert "Row of released" not in written


def test_a_second_execution_is_a_double_and_a_replay_is_not():
    lines = ["10.5 replayed x", "12 replayed x", "11 twice x", "10.25 twice y", "9 warm-up x"]
    slots = {"replayed": 10, "twice": 10, "never": 10}
    assert starts(lines, slots) == Starts(delays=[0.5, 0.25], lost=1, doubled=1)


def test_the_plot_has_a_curve_and_a_label_for_each_side():
    svg = ElementTree.fromstring(plot.burst({"Rota": [0.2, 0.1], "Temporal": [5, 41]}))
    assert len(svg.findall("{*}polyline")) == 2
    assert {"Rota: 99% within 200 ms", "Temporal: 99% within 41 s", "100"} <= set(svg.itertext())


def test_the_counted_runs_can_be_set_up_on_todays_code():
    past, stack = runs._with_history("hourly", 1), Stack(SqliteStore(":memory:"))
    runs._take_over(stack, past)

    for action_id in runs.ACTIONS:
        stack.expect(action_id, "succeeded")

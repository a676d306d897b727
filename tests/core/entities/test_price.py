import pytest

from rota.core.entities.budget import Price, TokenCounts, cost_of, micro_dollars
from rota.core.errors import Invalid
from rota.core.text import format_dollars


@pytest.mark.parametrize(
    ("price", "tokens", "dollars"),
    [
        ({"input": 3, "output": "$15"}, TokenCounts(1000, 100), 0.0045),
        ({"input": 0.1, "output": 0.2}, TokenCounts(10, 10), 0.000003),
        ({"input": 0.01, "output": 0}, TokenCounts(1, 0), 0.000001),
        ({"input": 3, "output": 0}, TokenCounts(1000, 0, 400, 100), 0.003),
        ({"input": 3, "output": 0, "cache_read": 0}, TokenCounts(1000, 0, 400), 0.0018),
        ({"input": 3, "output": 0, "cache_read": 1}, TokenCounts(10, 0, 9999), 0.00001),
    ],
)
def test_a_cost_is_exact_and_rounded_up(price, tokens, dollars):
    assert cost_of(tokens, Price.read(price).cost) == dollars


@pytest.mark.parametrize("rate", [-1, True, "three", float("inf"), None])
def test_a_rate_is_a_number_of_dollars(rate):
    with pytest.raises(Invalid, match="input"):
        Price.read({"input": rate, "output": 1})


def test_dollars_convert_as_they_are_written():
    assert [micro_dollars(each) for each in (0.29, 1.005, 1e-6, 1e-7)] == [290_000, 1_005_000, 1, 0]
    shown = [format_dollars(each) for each in (0, 1234.5, 0.00045)]
    assert shown == ["$0.00", "$1,234.50", "$0.00045"]

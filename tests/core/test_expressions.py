import pytest

from rota.core import expressions
from rota.core.errors import Invalid
from rota.core.expressions import Expression, TooCostly, holds
from rota.core.values import Model


class Rule(Model):
    when: Expression


@pytest.mark.parametrize("value", [False, None, 0, 0.0, "", [], {}])
def test_what_is_false_or_empty_does_not_hold(value):
    assert not holds("sent", {"sent": value})


@pytest.mark.parametrize(
    ("expression", "value", "expected"),
    [
        ("sent", {"sent": 2}, True),
        ("sent", "text", False),
        ("action == 'opened' && !draft", {"action": "opened"}, True),
        ("length(items[?price > `5`]) == `1`", {"items": [{"price": 9}, {"price": 1}]}, True),
        ("not_null(a, b, c)", {"c": 1}, True),
        ("contains(join(',', tags[:2]), 'b')", {"tags": ["a", "b"]}, True),
        ("length(items)", {}, False),
        ("count > `1`", {"count": "many"}, False),
        ("floor(to_number(@))", "inf", False),
    ],
)
def test_an_expression_is_read_and_applied(expression, value, expected):
    assert holds(Rule.read({"when": expression}).when, value) is expected


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("", "not JMESPath"),
        ("sent >", "at its end"),
        ("count > 0", "at '0'. Write text as 'opened', and other values in backticks"),
        ("a = 'b'", "not JMESPath"),
        ("ok == true", "a field named true"),
        ("lenght(a)", "did you mean 'length'"),
        ("length(a, b)", "takes 1 argument"),
        ("a[?contains(b)]", "takes 2 arguments"),
        ("join(a, b)", "separator"),
        ("a[::0]", "step is 0"),
        ("!" * 499 + "a", "nested more than 50"),
        ("[" * 60 + "a" + "]" * 60, "nested more than 50"),
        ("a" * 501, "at most 500"),
    ],
)
def test_a_bad_expression_is_refused_at_its_field(expression, words):
    with pytest.raises(Invalid) as refusal:
        Rule.read({"when": expression})
    assert refusal.value.field == "when"
    assert words in refusal.value.message


@pytest.mark.parametrize("doubling", ["[@,@]", "[@,@][]", "{a:@,b:@}", "to_string([@,'\"'])"])
def test_an_expression_that_doubles_its_value_is_stopped(doubling, monkeypatch):
    monkeypatch.setattr(expressions, "MAX_EXPRESSION_STEPS", 10_000)
    with pytest.raises(TooCostly):
        holds(Rule.read({"when": "|".join([doubling] * 24)}).when, 1)

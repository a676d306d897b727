import pytest

from rota import handler
from rota.sdk import registry
from rota.testing import context
from tests.support.folders import ROOT, apply_example, own_tests
from tests.support.web import loopback
from tests.support.world import World

EXAMPLE = ROOT / "examples" / "price-check"


def test_the_example_runs_on_its_schedule(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    registry.load(["price_check"])
    replies = [(200, 4200), (503, None), (200, 3900), (200, 3800)]

    def shop(request):
        status, price = replies.pop(0)
        return status, {}, f'{{"price": {price}}}'

    world = World()
    with loopback(shop) as server:
        apply_example(world, "price-check", PRICE_URL=server.url)
        world.run_for("13h")
    runs = world.runs("battery-price")
    assert [(run["attempts"], run["result"]["dropped"]) for run in runs] == [
        (1, False),
        (2, True),
        (1, False),
    ]


def test_the_examples_own_test_passes():
    assert "1 passed" in own_tests(EXAMPLE)


def test_a_test_context_has_what_it_was_given():
    ctx = context(
        agent={"goal": "Find batteries"},
        input={"topic": "storage"},
        feedback=[{"title": "Sodium", "score": 9}],
        attempt=2,
        cancelled=True,
        action_id="mine",
    )
    assert (ctx.agent.goal, ctx.input, ctx.attempt) == ("Find batteries", {"topic": "storage"}, 2)
    assert (ctx.feedback[0].score, ctx.cancelled, ctx.action_id) == (9, True, "mine")
    assert ctx.deadline > ctx.slot


@pytest.mark.parametrize(
    ("name", "function", "cause"),
    [
        ("digest", lambda ctx: None, "built-in"),
        ("echo", lambda ctx: None, "already has"),
        ("no-context", lambda: None, "must take"),
        ("two words", lambda ctx: None, "letters"),
    ],
)
def test_a_handler_that_cannot_work_is_refused_at_import(name, function, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        handler(name)(function)

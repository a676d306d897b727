import pytest

from tests.support.cli import action, create, rota

pytestmark = pytest.mark.usefixtures("handlers")


def test_memory_is_shown_and_cleared():
    create(action("a", {"cron": "0 0 29 2 *"}, "cli-remembers"))
    assert "remembers nothing" in rota("memory", "a").out
    rota("trigger", "a")
    rota("tick")
    assert '"seen"' in rota("memory", "a").out
    rota("memory", "a", "--forget", "seen", "--yes")
    assert rota("memory", "a", "--json").json == {"values": {"n": 1}}
    rota("memory", "a", "--clear", "--yes")
    assert "remembers nothing" in rota("memory", "a").out
    assert "no action 'b'" in rota("memory", "b", status=1).err

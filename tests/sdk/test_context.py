from pathlib import Path

from rota.testing import context

REFERENCE = Path(__file__).parents[2] / "docs/reference/python.md"


def test_a_context_has_only_the_members_that_the_manual_shows():
    shown = REFERENCE.read_text("utf-8")
    members = [name for name in dir(context()) if not name.startswith("_")]
    assert "step" in members
    assert [x for x in members if f"`ctx.{x}`" not in shown and f"`ctx.{x}(" not in shown] == []

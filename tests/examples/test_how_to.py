"""The pages on handlers show code and YAML that work."""

import re
from pathlib import Path

import pytest

from tests.support.cli import own_folder, rota
from tests.support.folders import ROOT

__all__ = ["own_folder"]


def blocks(page, language):
    text = (ROOT / "docs" / "how-to" / page).read_text()
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def test_the_handler_passes_its_test():
    names = {"__name__": "prices"}
    exec("\n".join(blocks("handlers.md", "python")), names)
    assert names["run"].result == 3


@pytest.mark.parametrize(("page", "action"), [("agent.md", "news"), ("watch.md", "kettle")])
def test_the_yaml_applies(page, action):
    Path("d").mkdir()
    Path("d/a.yaml").write_text("".join(blocks(page, "yaml")))
    rota("apply", "d")
    assert action in rota("list").out

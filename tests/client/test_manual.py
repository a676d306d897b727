import re

from tests.support.cli import own_folder
from tests.support.folders import ROOT

__all__ = ["own_folder"]


def test_the_manuals_program_prints_what_the_manual_says(capsys):
    page = (ROOT / "docs/client.md").read_text()
    program, printed = re.findall(r"(?s)```\w+\n(.*?)```", page)
    exec(program, {})
    assert capsys.readouterr().out == printed

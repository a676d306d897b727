import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cli import own_folder, rota

__all__ = ["own_folder"]

ROOT = Path(__file__).parents[2]


class HowTo:
    """The commands of a page's section, to be run in order in a copy of the example it names."""

    def __init__(self, page, heading, folder):
        text = (ROOT / "docs" / page).read_text()
        example = ROOT / re.search(r"`(examples/[\w-]+)`", text)[1]
        shutil.copytree(example, folder, dirs_exist_ok=True)
        section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        files = [file.read_text() for file in example.rglob("*.*") if file.suffix != ".pyc"]
        self.left = []
        for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            if language == "sh":
                self.left += block.splitlines()
            else:
                assert any(block in text for text in files), f"not in the example:\n{block}"

    def run(self, start):
        line = self.left.pop(0)
        assert line.startswith(f"rota {start}")
        return rota(*shlex.split(os.path.expandvars(line))[1:])


@pytest.fixture
def how_to(request, tmp_path):
    page = HowTo(*request.module.SECTION, tmp_path)
    yield page
    assert page.left == []

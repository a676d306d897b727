"""The tutorial, word for word, from a wheel in an empty folder."""

import re
import subprocess

import pytest

from scripts.template import ROOT
from tests.stack.test_install import wheel

pytestmark = pytest.mark.built


def test_the_tutorial_works_and_prints_what_it_shows(tmp_path, monkeypatch):
    page = (ROOT / "docs/tutorial.md").read_text().replace("/path/to/rota", wheel(tmp_path))
    page = page.replace("/path/to/clone", str(ROOT))
    # The page leaves its server and its stand-in running.
    script, shown = ["trap 'kill $(jobs -p)' EXIT\n"], []
    for before, language, block in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", page):
        if language == "sh":
            script.append(block)
        elif language == "text":
            shown.append(block)
        else:
            file = re.search(r"Save \w+ as `(\S+)`", before)[1]
            script.append(f"cat > {file} <<'END'\n{block}END\n")
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.setenv("PIP_CONSTRAINT", str(ROOT / "requirements.lock"))
    ran = subprocess.run(
        ["bash", "-ec", "".join(script)], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert len(shown) == 3
    for block in shown:
        assert " ".join(block.split()) in " ".join(ran.stdout.split())

"""An upgrade brings back no old draft.

Each line of `released_marks.jsonl` has a feed, `before`, with the drafts and marks that version
0.1.0 saved for it; then that feed a day later, `after`, and the titles that are new in it. The
marks are what users have stored, so never compute them again with later code.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from rota.core.entities.agent import Draft

LINES = Path(__file__).with_name("released_marks.jsonl").read_text("utf-8").splitlines()
CASES = {each["case"]: each for each in map(json.loads, LINES)}
# The release's marks name a session that is over, so only its drafts can tell.
NEED_DRAFTS = {"another session"}


@pytest.mark.parametrize("name", CASES)
def test_marks_that_the_release_stored_still_count(scout, name):
    case, send = CASES[name], scout.web.send
    for saved in case["saved"]:
        draft = Draft.read(saved["draft"])
        assert scout.workspace.add_draft(draft, saved["marks"])
        if name not in NEED_DRAFTS:
            scout.workspace.delete_draft(draft.id)
    body = case["after"].encode("cp932")
    scout.web.send = lambda request: replace(send(request), status=200, body=body)
    assert [scout.run(), scout.run()] == [case["new"], []]

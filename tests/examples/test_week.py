import re
import subprocess
import sys

from tests.support.folders import ROOT


def test_an_owner_with_only_a_phone_learns_of_each_trouble_and_answers(tmp_path):
    command = [sys.executable, ROOT / "examples" / "week" / "week.py"]
    phone = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=100)
    heard = re.findall(r"(?m)^(\w{3}) \d\d:\d\d  (?:> The owner says )?(.*)", phone)
    assert [f"{day} {words}" for day, words in heard if "2027" not in words] == [
        *("Mon restock needs approval", "Mon yes at Monday's link: Approved"),
        *("Tue prices is failing", "Tue restock needs approval"),
        *("Wed Reminder: restock needs approval", "Wed Reminder: prices is failing"),
        *("Wed restock missed its time", "Wed restock got no answer in time"),
        *("Wed restock has recovered", "Thu yes at Tuesday's link: This link is used or expired"),
        *("Thu restock needs approval", "Thu yes at Thursday's link: Approved"),
        "Fri prices has recovered",
        *("Fri restock needs approval", "Fri yes at Friday's link: Approved"),
        *("Sat prices needs approval", "Sat yes at Saturday's link: Approved"),
        *("Sat offers is failing", "Sun Reminder: offers is failing"),
    ]
    assert [day for day, words in heard if "2027" in words] == ["Mon", "Fri", "Sat", "Sun"]
    for words in ('"quantity": 40', "have cost $0.02", "Allow $0.03 more", "prices --fresh"):
        assert words in phone
    assert "I could not reach" not in phone

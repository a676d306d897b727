from pathlib import Path

import pytest

from rota.cli.convert.crontab import split_input
from rota.cli.folder import load
from tests.support.cli import items, rota

CRONTAB = """\
# m h dom mon dow command
SHELL=/bin/bash
GREETING = " hi # ${there} "
MAILTO=ops@example.com

30\t2 * * 1-5\tcd /srv && nice ./backup.sh --to "${DEST:-/mnt}" >> log-$(date +\\%F) 2>&1
@reboot /usr/bin/warm-cache
CRON_TZ=Europe/Berlin
  @daily python3 /opt/backup.py # nightly\r
*/90 * * * * never-right
0 9 * *
CRON_TZ=Mars/Olympus
0 9 * * * lost
"""


def converted(text, *options, status=0):
    """What was said on stderr, and the actions as an apply reads them."""
    Path("crontab").write_bytes(text if isinstance(text, bytes) else text.encode())
    ran = rota("convert", "crontab", *options, status=status)
    Path("out.yaml").write_text(ran.out)
    folder = load(Path("out.yaml"), {})
    assert folder.findings == []
    return ran.err, [each.document for each in folder.manifest.documents]


def test_a_real_crontab_applies_as_it_is():
    _, (backup, nightly) = converted(CRONTAB)
    assert backup["config"] == {
        "run": 'cd /srv && nice ./backup.sh --to "${DEST:-/mnt}" >> log-$(date +%F) 2>&1',
        "cwd": "~",
        "env": {"SHELL": "/bin/bash", "GREETING": " hi # ${there} "},
    }
    assert (backup["schedule"]["cron"], backup["schedule"].get("timezone")) == (
        "30 2 * * 1-5",
        None,
    )
    assert nightly["config"]["run"] == "python3 /opt/backup.py # nightly"
    assert nightly["schedule"]["timezone"] == "Europe/Berlin"
    rota("apply", "out.yaml")
    assert [action["id"] for action in items("list")] == ["backup", "backup-2"]


def test_all_that_does_not_carry_over_is_named_with_its_line():
    told = dict(line.split(": ", 1) for line in converted(CRONTAB)[0].splitlines())
    causes = {4: "MAILTO", 7: "@reboot", 10: "every 90m", 11: "five fields", 13: "Mars/Olympus"}
    assert told.keys() == {f"crontab:{line}" for line in causes}
    assert all(cause in told[f"crontab:{line}"] for line, cause in causes.items())


@pytest.mark.parametrize(
    ("command", "run", "stdin"),
    [
        (r"date +\%s", "date +%s", None),
        (r"mail joe%Joe,%%100\% done", "mail joe", "Joe,\n\n100% done\n"),
        ("cat%a%", "cat", "a\n"),
        ("cat%", "cat", None),
        (r"echo a\\%b", r"echo a\\", "b\n"),
        ("echo \\n\\", "echo \\n\\", None),
    ],
)
def test_percent_signs(command, run, stdin):
    assert split_input(command) == (run, stdin)


@pytest.mark.parametrize(
    "command",
    [
        "true",
        "123",
        "a: b",
        "echo '$${x} ${' \"\t\" é \u202e\x1b",
        "\u201cquoted\u201d",
        "[ -f a ] && b",
    ],
)
def test_a_command_comes_through_the_yaml_unchanged(command):
    _, (action,) = converted(f"# \x1b[2J\u2028kind: x\n* * * * * {command}")
    assert action["config"]["run"] == command


def test_a_system_crontab_has_users():
    told, actions = converted("17 * * * * root run-parts /etc/cron.hourly\n@daily www backup")
    assert [each["config"]["run"] for each in actions] == ["run-parts /etc/cron.hourly", "backup"]
    assert "crontab:2: the command will run as whoever runs Rota, not as www" in told


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding):
    assert (
        converted(CRONTAB.replace("\n", "\r\n").encode(encoding))[1][0] == converted(CRONTAB)[1][0]
    )


def test_a_piped_crontab_with_its_machines_zone():
    ran = rota("convert", "-", "--timezone", "asia/tokyo", "--json", stdin=b"@hourly a")
    assert ran.json["items"][0]["schedule"]["timezone"] == "Asia/Tokyo"


def test_nothing_to_convert_is_a_failure():
    assert "nothing that can become an action" in converted("@reboot a", status=1)[0]


def test_a_converted_job_runs_as_under_cron(monkeypatch, tmp_path):
    monkeypatch.setenv("ROTA_ALLOW_COMMANDS", "1")
    converted(f'HOME={tmp_path}/..\nWHO=a  b\n@yearly echo "${{WHO}} 5\\%"; basename $PWD; cat%x%y')
    rota("apply", "out.yaml")
    rota("trigger", "cat", "--wait")
    result = rota("show", "cat", "--json").json["lastRunResult"]
    assert result["output"] == f"a  b 5%\n{tmp_path.parent.name}\nx\ny\n"

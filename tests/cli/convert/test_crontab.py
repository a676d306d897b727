from importlib.resources import files
from pathlib import Path

import pytest

from rota.cli.convert.crontab import CRONS_PATH, machines_zone, split_input
from rota.project.loading import load
from rota.timing import TimingError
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


@pytest.fixture(autouse=True)
def in_new_york(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")


def converted(text, *options, status=0, file="crontab"):
    """What was said on stderr, and the actions as an apply reads them."""
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
    ran = rota("convert", file, *options, status=status)
    Path("out.yaml").write_text(ran.out)
    folder = load(Path("out.yaml"), {})
    assert folder.findings == []
    return ran.err, [each.document for each in folder.manifest.documents]


def test_a_real_crontab_applies_as_it_is():
    _, (backup, nightly) = converted(CRONTAB, status=1)
    assert backup["config"] == {
        "run": 'cd /srv && nice ./backup.sh --to "${DEST:-/mnt}" >> log-$(date +%F) 2>&1',
        "stdin": "",
        "cwd": "~",
        "env": {
            "PATH": CRONS_PATH,
            "SHELL": "/bin/bash",
            "GREETING": " hi # ${there} ",
            "MAILTO": "ops@example.com",
        },
    }
    assert backup["schedule"]["cron"] == "30 2 * * 1-5"
    assert backup["schedule"]["timezone"] == "America/New_York"
    assert nightly["config"]["run"] == "python3 /opt/backup.py # nightly"
    assert nightly["schedule"]["timezone"] == "Europe/Berlin"
    rota("apply", "out.yaml")
    assert [action["id"] for action in items("list")] == ["backup", "backup-2"]


def test_all_that_does_not_carry_over_is_named_with_its_line():
    *notes, verdict = converted(CRONTAB, status=1)[0].splitlines()
    assert "Not all of crontab was converted" in verdict
    told = dict(line.split(": ", 1) for line in notes)
    causes = {4: "MAILTO", 7: "@reboot", 10: "every 90m", 11: "five fields", 13: "Mars/Olympus"}
    assert told.keys() == {f"crontab:{line}" for line in causes}
    assert all(cause in told[f"crontab:{line}"] for line, cause in causes.items())


@pytest.mark.parametrize(
    ("command", "run", "stdin"),
    [
        (r"date +\%s", "date +%s", ""),
        (r"mail joe%Joe,%%100\% done", "mail joe", "Joe,\n\n100% done\n"),
        ("cat%a%", "cat", "a\n"),
        ("cat%", "cat", ""),
        (r"echo a\\%b", r"echo a\\", "b\n"),
        ("echo \\n\\", "echo \\n\\", ""),
    ],
)
def test_percent_signs(command, run, stdin):
    assert split_input(command) == (run, stdin)


@pytest.mark.parametrize(
    "command",
    [
        "true",
        "123",
        "touch a\\ ",
        "a: b",
        "echo '$${x} ${' \"\t\" é \u202e\x1b",
        "\u201cquoted\u201d",
        "[ -f a ] && b",
    ],
)
def test_a_command_comes_through_the_yaml_unchanged(command):
    _, (action,) = converted(f"# \x1b[2J\u2028kind: x\n* * * * * {command}")
    assert action["config"]["run"] == command


def jobs(actions):
    return [(each["config"].get("user"), each["config"]["run"]) for each in actions]


def test_a_system_crontabs_jobs_keep_their_users():
    _, actions = converted("17 * * * * root run-parts /etc/cron.hourly\n@daily nobody backup")
    assert jobs(actions) == [("root", "run-parts /etc/cron.hourly"), ("nobody", "backup")]
    assert all(Path(each["config"]["cwd"]).is_dir() for each in actions)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("/bin/echo renew --all", "no user `/bin/echo`"),
        ("certbot-x renew --all", "no user `certbot-x`"),
        ("cd /srv && make", "no user `cd`"),
        ("nobody --all", "starts with the option --all"),
        ("root", "no command"),
    ],
)
def test_in_cron_d_a_program_is_never_taken_for_a_user(job, cause):
    told, actions = converted(f"@daily root a\n35 0 * * * {job}", file="cron.d/x", status=1)
    assert jobs(actions) == [("root", "a")]
    assert "cron.d/x:2: left out" in told
    assert cause in told


@pytest.mark.parametrize("command", ["/bin/echo renew --all", "sync /srv"])
def test_one_stray_user_takes_no_word_from_the_other_jobs(command):
    told, actions = converted(f"@daily root a\n@daily {command}", status=1)
    assert jobs(actions) == [(None, command)]
    assert "--system" in told


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 9 * * * a", "more than cron's five fields"),
        ("0 9 * * * -n a", "option -n"),
        ("0 9 * * * rm -r /srv/old \\", "does not join lines"),
        (r"0 9 * * * echo a\\b", "one backslash"),
        ("0 22-2 * * * a", "22-2 runs backwards"),
        ("0 9 * * Fri-Mon a", "fri-mon runs backwards"),
        ("0~30 9 * * * a", "minute field"),
        ('A="b" # c\n@daily a', "stdin:1: a value that starts with a quote"),
    ],
)
def test_a_line_that_would_not_do_the_same_is_refused(line, cause):
    ran = rota("convert", "-", stdin=line.encode(), status=None)
    assert (ran.status != 0, ran.out) == (True, "")
    assert cause in " ".join(ran.err.split())


def test_variables_are_read_as_cron_reads_them():
    text = "A = b # c \nB='$A \"'\nPATH=~/bin:$PATH\nLOGNAME=x\nC=\n0 9 * * sat-sun a\nA=later"
    _, (action,) = converted(text)
    assert action["config"]["env"] == {"A": "b # c", "B": '$A "', "PATH": "~/bin:$PATH", "C": ""}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding):
    saved = CRONTAB.replace("\n", "\r\n").encode(encoding)
    assert converted(saved, status=1)[1] == converted(CRONTAB, status=1)[1]


@pytest.mark.parametrize("setting", ["Europe/Berlin", ":Europe/Berlin"])
def test_the_machines_zone_is_written_out(monkeypatch, setting):
    monkeypatch.setenv("TZ", setting)
    assert converted("30 2 * * * a")[1][0]["schedule"]["timezone"] == "Europe/Berlin"


def test_a_zone_with_no_name_is_refused_where_a_job_needs_it(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    ran = rota("convert", "-", stdin=b"@daily a", status=None)
    assert (ran.status != 0, ran.out) == (True, "")
    assert "--timezone" in ran.err
    assert converted("CRON_TZ=Asia/Tokyo\n@daily a")[1]


class TestTheZoneInEtc:
    @pytest.fixture
    def berlin_at(self, monkeypatch, tmp_path):
        monkeypatch.delenv("TZ")

        def berlin_at(path):
            (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(files("tzdata").joinpath("zoneinfo/Europe/Berlin").read_bytes())
            if path != "localtime":
                (tmp_path / "localtime").symlink_to(file)

        return berlin_at

    @pytest.mark.parametrize(
        ("path", "named"), [("zoneinfo/Europe/Berlin", "Etc/UTC"), ("localtime", "Europe/Berlin")]
    )
    def test_a_link_or_a_copy_is_named(self, berlin_at, tmp_path, path, named):
        berlin_at(path)
        (tmp_path / "timezone").write_text(f"{named}\n")
        assert machines_zone(tmp_path) == "Europe/Berlin"

    @pytest.mark.parametrize("path", ["zoneinfo/Etc/UTC", "localtime"])
    def test_a_stale_name_is_not_believed(self, berlin_at, tmp_path, path):
        berlin_at(path)
        (tmp_path / "timezone").write_text("Etc/UTC\n")
        with pytest.raises(TimingError, match="has no name"):
            machines_zone(tmp_path)

    def test_a_machine_with_none_is_on_utc(self, berlin_at, tmp_path):
        assert machines_zone(tmp_path) == "UTC"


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


def test_a_converted_job_reads_no_input_and_finishes_in_the_background(monkeypatch, tmp_path):
    monkeypatch.setenv("ROTA_ALLOW_COMMANDS", "1")
    _, (action,) = converted(f"HOME={tmp_path}\n@yearly cat > read; (sleep .3; echo done > out) &")
    rota("apply", "out.yaml")
    rota("trigger", action["id"], "--wait")
    assert (Path("read").read_text(), Path("out").read_text()) == ("", "done\n")

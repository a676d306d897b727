import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from rota.core.errors import Problem
from rota.operations.checks import check_manifest
from rota.project import loading
from rota.project.loading import check, load, unknown_names
from rota.project.schema import json_schema

REPO = Path(__file__).parents[2]
PAGE = (REPO / "docs/reference/yaml.md").read_text()
EXAMPLES = dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
SETTINGS = 'project: p\ndefaults:\n  type: webhook\n  config: {url: "https://e.example/{id}"}\n'
DAILY = "id: a\nschedule: daily\n"
BLOCK = "id: a\nschedule:\n  every: 1h\n"
BUDGET = "kind: agent\nid: a\nbudget:\n  "
BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read(root, text, settings=SETTINGS, **env):
    return load(write(root, {"rota.yaml": settings, "a.yaml": text}), env)


def errors(folder, **options):
    return list(map(str, check(folder, longest_timeout=timedelta(hours=1), **options)))


def only(folder):
    assert errors(folder) == []
    (filed,) = folder.manifest.documents
    return filed.document


@pytest.mark.parametrize(
    ("text", "start", "cause"),
    [
        ("id: a\nschedul: daily", "2: schedul", "'schedule'"),
        ("kind: action\nID: b\n" + DAILY, "2: ID", "twice"),
        (BLOCK + "  Start At: 03/04/2027", "4: schedule.Start At", "4 March 2027 or 3 April 2027"),
        (BUDGET + "per_run: 50.000", "4: budget.per_run", "50 or 50000"),
        (BUDGET + "per_run: true", "4: budget.per_run", "a number"),
        (BUDGET + "usd_per_day: 1,500", "4: budget.usd_per_day", "comma"),
        ("id: a\nschedule: in 3 days", "2: schedule", "counts from now"),
        ("id: a\nschedule: '*/30 * * * * *'", "2: schedule", "more than once a minute"),
        ("id: a\nschedule: {cron: '* 0 9 * * *'}", "2: schedule.cron", "more than once a minute"),
        ("kind: action\nid: a\nschedule: 0 30 9 * * 1-5", "3: schedule", "five"),
        ("id: a\nschedules: [daily]", "2: schedules", "'schedule'"),
        ("id: a\nscheduler: daily", "2: scheduler", "'schedule'"),
        ("knd: action\n" + DAILY, "1: knd", "'kind'"),
        ("Kind: Actoin\nid: a", "1: kind", "'action'"),
        ("kind: job\n" + DAILY, "1: kind", "unknown kind"),
        ("kind: action\nid: a\nschedul: daily", "3: schedul", "'schedule'"),
        ("- kind: action", "1", "---"),
        (f"```yaml\n{DAILY}```", "1", "Markdown fence"),
        ("id: a\nschedule:\n", "2: schedule", "empty"),
        (BLOCK + "  overlap_polcy: skip", "4: schedule.overlap_polcy", "overlap_policy"),
        (BLOCK + "  max_attempts: 0", "4: schedule.max_attempts", "1"),
        (BLOCK + "  every: 2h", "4: schedule.every", "line 3"),
        (DAILY + "---\n" + DAILY, "4: id", "twice"),
        ("id: a\nschedule:\n  cron: */5 * * * *", "3: cron", "quotes"),
        ("id: a\nschedule: @daily", "2: schedule", "quotes"),
        ("id: a\nschedule: {cron: 0 9 * * 1,3}", "2: schedule.cron", "comma"),
        ("id: a\nschedule: 0 9 * * 1 #2", "2: schedule", "comment"),
        ("id: a\nschedule: \u201cdaily\u201d", "2: schedule", "curly"),
        ("id: a\nschedule:\n\tevery: 1h", "3", "tab"),
        (BLOCK + "\xa0\xa0timezone: UTC", "4", "non-breaking"),
        (BLOCK + "  timezone: ${ZONE}", "4: schedule.timezone", "ZONE is not set"),
        (BLOCK + "  input: {a: ${A}}", "4", "quotes"),
        (BLOCK + "  input: {a: !Ref b}", "4: schedule.input.a", "!Ref"),
        ("id: a\n# caf\xe9".encode("cp1252"), "2", "Windows-1252"),
        ("id: a\nb: \x1b", "2", "U+001B"),
        ("id: a\nschedule: &s {input: *s}", "2: schedule", "aliases"),
        pytest.param(BOMB + "schedule: *a30", "32: schedule", "aliases", id="bomb"),
        pytest.param("- " * 200 + "a", "1", "100 levels", id="deep"),
        pytest.param("a: " + "[" * 200_000, "1", "nest", id="deeper"),
        pytest.param("#" * 9_000_000, "1", "larger", id="huge"),
        pytest.param("\n" * 2_000_000, "1000001", "lines", id="long"),
    ],
)
def test_a_mistake_gets_one_message_naming_its_cause(tmp_path, text, start, cause):
    (error,) = errors(read(tmp_path, text))
    assert error.startswith(f"a.yaml:{start}: ")
    assert cause in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_and_crlf(tmp_path, encoding):
    text = (DAILY + "description: caf\xe9\n").replace("\n", "\r\n")
    assert only(read(tmp_path, text.encode(encoding)))["description"] == "caf\xe9"


TYPED = """\
Kind: Agent
ID: 7
Sources: [{Search: Tavily, API Key: {Secret: key}}]
MODEL: {Provider: OpenAI, Name: m}
Budget: {Per Run: 50k, Per Day: "200,000", Per Month: 1.5M, USD Per Month: "$1,200.50"}
---
{Kind: Pool, ID: llm, Concurrency: "2", Users: acme}
---
{Kind: Action, ID: c, Type: Step Functions, Schedule: Daily, Config: {ARN: "${ARN}"}}
---
KIND: ACTION
Id: a
Type: Webhook
Agent: 7
Config: {URL: "https://e.example", Headers: {X-Key: {Secret: key}}, Signing-Secret: {SECRET: s}}
Notify: {Slack: {Secret: url}}
Schedule: {Every: 1h, Start At: 15 Jan 2027, END_AT: "January 20, 2027", Input: {ID: 1, Secret: A}}
---
ID: b
Kind: Pipeline
Schedule: {Cron: "0 30 9 * * 1-5"}
---
apiVersion: v1
kind: Action
"""
CLEAN = """\
kind: agent
id: 7
sources: [{search: tavily, api_key: {secret: key}}]
model: {provider: openai, name: m}
budget: {per_run: 50000, per_day: 200000, per_month: 1500000, usd_per_month: 1200.5}
---
{kind: pool, id: llm, concurrency: 2, users: [acme]}
---
{kind: action, id: c, type: step-functions, schedule: Daily, config: {arn: "${ARN}"}}
---
kind: action
id: a
type: webhook
agent: 7
config: {url: "https://e.example", headers: {X-Key: {secret: key}}, signing_secret: {secret: s}}
notify: {slack: {secret: url}}
schedule: {every: 1h, start_at: 2027-01-15, end_at: 2027-01-20, input: {ID: 1, Secret: A}}
---
id: b
schedule: {cron: "30 9 * * 1-5"}
"""


def test_a_folder_as_people_type_it_means_the_same_as_a_clean_one(tmp_path):
    more = "  Max Attempts: 1\n  Schedule: {Time Zone: UTC}\nQuota: {Max-Actions: 9}"
    arn = "arn:aws:states:eu-west-1:123456789012:stateMachine:etl"
    typed = read(
        tmp_path,
        TYPED,
        re.sub("project|defaults|type|url", lambda key: key[0].upper(), SETTINGS) + more,
        ARN=arn,
    )
    more = "  max_attempts: 1\n  timezone: UTC\nquota: {max_actions: 9}"
    clean = read(tmp_path, CLEAN, SETTINGS + more, ARN=arn)
    assert errors(typed) == errors(clean) == []
    wanted = [check_manifest(each.manifest, timedelta(hours=1)) for each in (typed, clean)]
    assert wanted[0] == wanted[1]
    assert wanted[0].actions["a"].definition.schedule.input == {"ID": 1, "Secret": "A"}
    assert (typed.manifest.project, typed.manifest.quota) == ("p", clean.manifest.quota)


def test_a_workflows_second_is_kept(tmp_path):
    assert only(read(tmp_path, "id: a\nschedule: 15 30 9 * * *"))["schedule"] == "30 9 * * * +15s"


def test_text_stays_as_typed(tmp_path):
    texts = ["15:00", "NO", "on", "01234", "1.10", "1_000", "0x1F", "2027-01-01", "1#2"]
    text = BLOCK + f"  input:\n    1: [{', '.join(texts)}, 7, 1.5, true, null]"
    assert only(read(tmp_path, text))["schedule"]["input"] == {"1": [*texts, 7, 1.5, True, None]}


def test_variables_cannot_inject_yaml(tmp_path):
    text = BLOCK + "  input:\n    a: ${A} ${B:-b} $${C}"
    assert only(read(tmp_path, text, A="x\nk: 1"))["schedule"]["input"] == {"a": "x\nk: 1 b ${C}"}


def test_merges_are_read_and_the_rest_of_a_workflow_is_not(tmp_path):
    text = BOMB + (
        "x-s: &s {every: 1h, enabled: no}\nid: a\nschedule: {<<: *s, every: 2h}\n"
        "run: !sh ${THEIRS}\nrun: *a30\n? [odd]\n: key\n---\n- list\n---\nkind: Pod\n"
    )
    folder = read(tmp_path, text)
    assert only(folder)["schedule"] == {"every": "2h", "enabled": "no"}
    assert [warning.field for warning in folder.warnings] == ["kind"]


def test_a_bad_default_is_reported_once_where_it_is(tmp_path):
    folder = read(tmp_path, DAILY + "---\nid: b\nschedule: daily", SETTINGS + "  timezone: Mars")
    (error,) = errors(folder)
    assert error.startswith("rota.yaml:5: defaults.timezone: ")
    found = folder.locate(Problem(("documents", "1", "schedule", "startAt"), "x"))
    assert (found.file, found.line) == ("a.yaml", 5)


def test_defaults_leave_another_type_its_own_config(tmp_path):
    folder = read(tmp_path, "kind: action\ntype: mine\n" + DAILY)
    assert "config" not in folder.manifest.documents[0].document
    assert "unknown handler" in errors(folder)[0]
    assert errors(folder, trust_handlers=True) == []


def test_a_schedule_needs_something_to_run(tmp_path):
    (error,) = errors(read(tmp_path, DAILY, "project: p"))
    assert error.startswith("a.yaml:2: schedule: nothing says what to run")


@pytest.mark.parametrize(
    ("text", "whole"), [("", True), ("id: a", True), ("kind: action\nid: a", True), ("[", False)]
)
def test_when_a_folder_may_disable(tmp_path, text, whole):
    assert read(tmp_path, text).manifest.whole_project is whole


def test_one_file_takes_its_checkouts_settings(tmp_path):
    write(tmp_path, {".git/HEAD": "", "rota.yaml": SETTINGS, "w/a.yaml": DAILY})
    folder = load(tmp_path / "w/a.yaml", {})
    assert only(folder)["config"] == {"url": "https://e.example/a"}
    assert (folder.root, folder.manifest.whole_project) == (tmp_path, False)


def test_which_files_are_read(tmp_path):
    skipped = [".github/a.yml", "node_modules/a.yml", "env/a.yml", "env/pyvenv.cfg"]
    write(tmp_path, {"rota.yml": SETTINGS, "w/A.YML": DAILY, **dict.fromkeys(skipped, "[")})
    (tmp_path / "w/loop").symlink_to(tmp_path)
    assert only(load(tmp_path, {}))["id"] == "a"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": "{}"}, "passed over a.json; `rota create -f` reads JSON"),
        ({"a.yaml.txt": DAILY, ".hidden/a.yaml": DAILY}, "hidden folders; passed over a.yaml.txt"),
        ({}, "only .yaml and .yml files are read"),
        ({"rota.yaml": SETTINGS, "a.yaml": "id: a"}, "top-level `schedule`"),
    ],
)
def test_a_folder_with_nothing_to_check_says_why(tmp_path, files, cause):
    (warning,) = map(str, load(write(tmp_path, files), {}).warnings)
    assert warning.startswith("no agent or action was found, so none was checked: ")
    assert cause in warning


def test_an_agent_that_no_file_defines_is_named_once_with_its_near_miss(tmp_path):
    action = "---\nkind: action\nid: {}\nagent: {}\nschedule: daily\n".format
    text = "kind: agent\nid: scout\n" + action("a", "scout") + action("b", "scuot")
    (found,) = map(str, unknown_names(read(tmp_path, text + action("c", "scuot"))))
    assert found.startswith("a.yaml:11: agent: these files define no agent 'scuot'")
    assert "did you mean 'scout'?" in found


def test_defaults_count_toward_a_folders_size_and_reading_stops_there(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_MANIFEST_CHARACTERS", 1500)
    settings = SETTINGS + f"  input: {{a: {'x' * 500}}}"
    files = {f"{name}.yaml": f"id: {name}\nschedule: daily" for name in "abcd"}
    (error,) = errors(load(write(tmp_path, files | {"rota.yaml": settings}), {}))
    assert error.startswith("c.yaml:1: is past the limit")


def test_the_reference_page_is_true(tmp_path):
    folder = load(write(tmp_path, EXAMPLES), {})
    assert (errors(folder), folder.warnings, len(folder.manifest.documents)) == ([], [], 3)


def test_the_committed_schema_is_current():
    assert json.loads((REPO / "schema/rota.schema.json").read_text()) == json_schema()


def test_the_schema_takes_the_examples_and_refuses_typos():
    validator = Draft7Validator(json_schema())
    short = BLOCK + "  overlapPolicy: Skip\n  jitter: 30\n  enabled: 'no'"
    for text in (*EXAMPLES.values(), short):
        for document in yaml.safe_load_all(text):
            validator.validate(document)
    for typo in (BLOCK + "  jiter: 1m", "id: a\nschedul: daily", "kind: actoin", SETTINGS + "x: 1"):
        assert not validator.is_valid(yaml.safe_load(typo))

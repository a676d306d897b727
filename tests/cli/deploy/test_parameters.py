import pytest

from rota.cli.deploy.stack import Template, capacity_warnings, next_values, workers_for
from rota.core.errors import Invalid
from scripts import sam_deploy, template


@pytest.mark.parametrize(
    ("quota", "workers"), [(1, 2), (10, 5), (50, 25), (1000, 500), (100_000, 1000)]
)
def test_workers_suit_the_account(quota, workers):
    assert workers_for(quota) == workers


def test_only_a_small_account_is_told_what_to_raise():
    assert list(capacity_warnings(1000, workers_for(1000))) == []
    (advice,) = capacity_warnings(10, workers_for(10))
    assert "Concurrent executions" in advice
    assert "starve" in next(capacity_warnings(1000, 998))


@pytest.mark.parametrize(
    ("quota", "given", "expected"),
    [
        (1000, "", ""),
        (10, "--guided", "--guided --parameter-overrides WorkerConcurrency=5"),
        (10, "--parameter-overrides A=b", "--parameter-overrides WorkerConcurrency=5 A=b"),
        (
            10,
            "--parameter-overrides WorkerConcurrency=3",
            "--parameter-overrides WorkerConcurrency=3",
        ),
    ],
)
def test_sam_deploy_is_fitted_to_a_small_account(quota, given, expected):
    assert sam_deploy.fitted(given.split(), quota) == expected.split()


def values(workers, modules, **more):
    return {"WorkerConcurrency": workers, "HandlerModules": modules, **more}


@pytest.mark.parametrize(
    ("given", "deployed", "expected"),
    [
        ({}, values("5", "old", Days="7", Gone="x"), values("500", "new", Days="7")),
        ({}, values("20", "old, layer"), values("20", "new,layer", Days="90")),
        (values("9", "b", Days="1"), values("20", "a", Days="7"), values("9", "new,b", Days="1")),
    ],
    ids=["worked out afresh", "someone's choice stays", "the command wins"],
)
def test_a_later_deploy(given, deployed, expected):
    defaults = values("500", "new", Days="90")
    assert next_values(given, deployed, values("5", "old"), defaults) == expected


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("AlarmMail", "a@b.c", "did you mean 'AlarmEmail'"),
        ("MinInterval", "soon", "such as 15m"),
        ("WorkerConcurrency", "1", "from 2 to 1,000"),
        ("LogRetentionDays", "31", "one of"),
    ],
)
def test_a_bad_parameter_is_refused(name, value, told):
    with pytest.raises(Invalid, match=told):
        Template().check({name: value})


def test_a_refusal_does_not_repeat_a_value_that_may_hold_a_key():
    with pytest.raises(Invalid, match=r"Search should be tavily, or a URL with \{query\} in it$"):
        Template().check({"Search": "https://search.example/?key=sk-1&q={q}"})


def test_the_rendered_template_differs_from_its_source_only_where_it_must(tmp_path):
    source = Template()
    text = source.rendered("rota.zip", "arm64", source.defaults | {"MaxActions": "10"})
    (tmp_path / "template.yaml").write_text(text)
    rendered = template.load(tmp_path / "template.yaml")
    assert rendered["Parameters"]["MaxActions"]["Default"] == "10"
    assert rendered["Globals"]["Function"]["CodeUri"] == "rota.zip"
    rendered["Parameters"]["MaxActions"]["Default"] = ""
    rendered["Globals"]["Function"]["CodeUri"] = "src/"
    assert rendered == template.load()
    assert len(text.encode()) < 51_200, "CloudFormation takes no larger body"

from datetime import timedelta

import pytest

from rota.core.errors import Misconfigured
from rota.settings import Settings


def test_empty_variables_are_unset():
    names = ["TABLE", "QUEUE_URL", "MAX_ACTIONS", "MIN_INTERVAL", "MODEL", "HISTORY_DAYS", "DB"]
    assert Settings.from_env({f"ROTA_{name}": "" for name in names}) == Settings()


def test_values_are_read():
    env = {"ROTA_MAX_ACTIONS": "0", "ROTA_MIN_INTERVAL": "15m", "ROTA_HANDLERS": " a, b.c ,"}
    assert Settings.from_env(env) == Settings(
        max_actions=0, min_interval=timedelta(minutes=15), handlers=("a", "b.c")
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROTA_HISTORY_DAYS", "0"),
        ("ROTA_MAX_RUNS_PER_DAY", "many"),
        ("ROTA_MIN_INTERVAL", "15"),
        ("ROTA_ALLOW_NETWORKS", "example.com"),
        ("ROTA_PUBLIC_URL", "rota.example.com"),
        ("ROTA_PUBLIC_URL", "https://rota.example.com/?a=b"),
        ("ROTA_MODEL", "llama3"),
        ("ROTA_MODEL", "openai:with-no-url"),
    ],
)
def test_a_bad_value_names_its_variable(name, value):
    with pytest.raises(Misconfigured, match=name):
        Settings.from_env({name: value})

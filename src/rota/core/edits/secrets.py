"""Keeping the values of a run's secrets out of an action that its handler creates."""

from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from rota.core.errors import Invalid, Keys, Problem
from rota.core.payloads import JsonObject
from rota.core.secrets import hide, name_of

_ONLY_READ = ("title", "description", "last_run_result")
_CHANNEL_KEYS = ("slack", "webhook", "signing_secret")
_REFUSAL = (
    "holds the value of the secret {!r}, which is never stored; a secret can be passed on only "
    "as a whole value in the config, or as a channel's URL or signing secret"
)


def without_secrets(action: JsonObject, revealed: Mapping[str, str]) -> JsonObject:
    """The action with `{secret: name}` for each whole value that may be one.

    Text that is only read has its secrets struck out. Anywhere else that would make an action
    which cannot work, so it is `Invalid`.
    """

    def require_none(value: object, path: Keys) -> None:
        for name, secret in revealed.items():
            if hide(value, [secret]) != value:
                raise Invalid(Problem(path, _REFUSAL.format(name)))

    def clean(value: Any, path: Keys) -> Any:
        if len(path) == 1 and to_snake(str(path[0])) in _ONLY_READ:
            return hide(value, revealed.values())
        if isinstance(value, dict):
            if value.keys() == {"secret"} and str(value["secret"]) in revealed:
                return value
            require_none(list(value), path)
            return {key: clean(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [clean(child, (*path, index)) for index, child in enumerate(value)]
        if _takes_a_secret(path) and (name := name_of(value, revealed)):
            return {"secret": name}
        require_none(value, path)
        return value

    cleaned: JsonObject = clean(action, ()) if revealed else action
    return cleaned


def _takes_a_secret(path: Keys) -> bool:
    match [to_snake(str(key)) for key in path]:
        case ["task_config", key, *_]:
            return key not in ("schedule", "scheduled_type")
        case ["notify", *_, key]:
            return key in _CHANNEL_KEYS
    return False

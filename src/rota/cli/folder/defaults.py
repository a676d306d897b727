"""Filling in what an action leaves out, and remembering what was filled in."""

from dataclasses import dataclass, field
from typing import Any

from rota.core.edits.spelling import plain
from rota.core.entities.schedule import RULE_KEYS, Schedule, block_of
from rota.core.errors import Keys
from rota.core.payloads import JsonObject
from rota.timing import TimingError, parse_rule

DOCUMENT_KEYS = ("type", "agent", "config", "notify", "pool", "priority")
SCHEDULE_KEYS = tuple(key for key in Schedule.model_fields if key not in RULE_KEYS)

# From keys in a document, as `plain` words, to the keys under `defaults` that gave their value.
Inherited = dict[Keys, Keys]


@dataclass
class Defaults:
    document: JsonObject = field(default_factory=dict)
    config: JsonObject = field(default_factory=dict)
    schedule: dict[str, tuple[Keys, Any]] = field(default_factory=dict)

    def fill(self, action: JsonObject) -> tuple[JsonObject, Inherited]:
        action = dict(action)
        inherited: Inherited = {}
        for key, value in self.document.items():
            if key not in action:
                action[key], inherited[key,] = value, (key,)
        if "type" in self.document and plain(action["type"]) == plain(self.document["type"]):
            self._fill_config(action, inherited)
        self._fill_schedule(action, inherited)
        return action, inherited

    def _fill_config(self, action: JsonObject, inherited: Inherited) -> None:
        if "config" not in action:
            inherited["config",] = ("config",)
        own = action.get("config", {})
        if not isinstance(own, dict):
            return
        given = set(map(plain, own))
        missing = {key: value for key, value in self.config.items() if plain(key) not in given}
        inherited.update({("config", plain(key)): ("config", key) for key in missing})
        action["config"] = _with_id(missing, str(action.get("id"))) | own

    def _fill_schedule(self, action: JsonObject, inherited: Inherited) -> None:
        own = _as_block(action["schedule"]) if self.schedule else None
        if own is None:
            return
        given = {plain(key) for key, value in own.items() if value is not None}
        if _names_zone(own):
            given.add("timezone")
        for name, (keys, value) in self.schedule.items():
            if (word := plain(name)) not in given:
                own = {key: each for key, each in own.items() if plain(key) != word}
                action["schedule"] = own = {**own, name: value}
                inherited["schedule", word] = keys


def _as_block(schedule: object) -> JsonObject | None:
    """None for a schedule that is wrong, which is left as it is for the checks to explain."""
    if isinstance(schedule, dict):
        return schedule
    try:
        return block_of(schedule) if isinstance(schedule, str) else None
    except TimingError:
        return None


def _names_zone(block: JsonObject) -> bool:
    """Whether the rule has a zone of its own, as `CRON_TZ=Asia/Tokyo 0 9 * * *` does."""
    rule = next((str(block[key]) for key in RULE_KEYS if block.get(key) is not None), "")
    return _takes_zone(rule, None) and not (
        _takes_zone(rule, "Asia/Tokyo") and _takes_zone(rule, "UTC")
    )


def _takes_zone(rule: str, zone: str | None) -> bool:
    try:
        parse_rule(rule, zone)
    except TimingError:
        return False
    return True


def _with_id(value: Any, action_id: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_id(each, action_id) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_id(each, action_id) for each in value]
    return value.replace("{id}", action_id) if isinstance(value, str) else value

"""What an earlier release stored, read as this one would have stored it."""

import json

from rota.core.payloads import JsonObject, merge_patch, to_json
from rota.ports.store import FORMAT, Item
from rota.storage import keys

# Format 2 kept the new fields of runs and quotas in this attribute, beside a body of format 1.
ADDED = "added"


def current_body(item: Item) -> str:
    """The item's body in the current format. The item itself changes when it is next written."""
    is_action = item.key.sort == keys.ACTION
    if item.format == FORMAT or not (is_action or ADDED in item.attributes):
        return item.body
    body = merge_patch(json.loads(item.body), json.loads(item.attributes.get(ADDED, "{}")))
    return to_json(_action(body) if is_action else body)


def _action(action: JsonObject) -> JsonObject:
    action["definition"].pop("newer_built_in", None)
    return action

"""What an earlier release stored, read as this one would have stored it."""

import json

from rota.core.payloads import JsonObject, merge_patch, to_json
from rota.ports.store import FORMAT, Item
from rota.storage import keys

# Format 2 kept the new fields of runs and quotas in this attribute, beside a body of format 1.
ADDED = "added"


def current_body(item: Item) -> str:
    """The item's body in the current format. The item itself changes when it is next written."""
    is_action, is_kept = item.key.sort == keys.ACTION, item.key.sort.startswith(keys.KEPT)
    if item.format == FORMAT or not (is_action or is_kept or ADDED in item.attributes):
        return item.body
    body = merge_patch(json.loads(item.body), json.loads(item.attributes.get(ADDED, "{}")))
    if is_action:
        body["definition"].pop("newer_built_in", None)
        _rename_secret(body["definition"])
        for run in (*body.get("active", ()), *body.get("triggered", ())):
            run["began_in_format_2"] = bool(run.get("attempts") or run.get("rerun_of"))
    elif is_kept:
        _rename_secret(body)
    return to_json(body)


def _rename_secret(holder: JsonObject) -> None:
    """A webhook's signing secret could be called `secret`, in a definition or a run's copy."""
    config = holder.get("config", {})
    if holder["handler"] == "webhook" and "secret" in config:
        config["signingSecret"] = config.pop("secret")

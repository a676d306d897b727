from collections import Counter

from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import compact, short
from rota.core.payloads import JsonObject

_SIGNS = {
    "create": Styled("+", "green"),
    "update": Styled("~", "yellow"),
    "enable": Styled("+", "green"),
    "disable": Styled("-", "red"),
}
_VALUE_CHARACTERS = 300


def show_applied(out: Terminal, reply: JsonObject) -> None:
    for change in reply["changes"]:
        out.line(
            _SIGNS[change["change"]],
            f" {change['change']} {change['kind']} ",
            Styled(change["id"], "bold"),
            Styled(f"  {change['file']}" if change["file"] else "", "dim"),
        )
        for field in change["fields"] if change["change"] != "create" else ():
            old, new = (short(compact(field[key]), _VALUE_CHARACTERS) for key in ("old", "new"))
            out.say(f"{field['field']}: {old} -> {new}", indent=4)
    out.say(applied_text(reply))


def applied_text(reply: JsonObject) -> str:
    verbs = Counter(change["change"] for change in reply["changes"])
    form = "{n:,} to {verb}" if reply["dryRun"] else "{n:,} {verb}d"
    counts = [form.format(n=n, verb=verb) for verb, n in verbs.items()]
    counts += [f"{reply['unchanged']:,} unchanged"] * bool(reply["unchanged"])
    ending = ". Nothing was written." if reply["dryRun"] else "."
    return (", ".join(counts) or "Nothing to apply") + ending

from rota.cli.show.terminal import Cell, Styled, Terminal
from rota.cli.show.words import relative, status
from rota.core.payloads import JsonObject
from rota.core.text import counted

_SHOWN_IN_A_LIST = 10


def pool_text(pool: JsonObject) -> str:
    text = f"{pool['running']:,} of {counted(pool['concurrency'], 'place')} taken"
    text += f", {pool['waiting']:,} waiting"
    users = pool["users"]
    return text if users is None else f"{text}; serves {', '.join(users) or 'nobody'}"


def show_pools(out: Terminal, pools: list[JsonObject]) -> None:
    for number, pool in enumerate(pools):
        if number:
            out.line()
        show_pool(out, pool, _SHOWN_IN_A_LIST)


def show_pool(out: Terminal, pool: JsonObject, most: int | None = None) -> None:
    out.line(Styled(pool["id"], "bold"), f"  {pool_text(pool)}")
    if pool["description"]:
        out.say(pool["description"], "dim", indent=2)
    holders, waiters = pool["holders"][:most], pool["waiters"][:most]
    rows = [*(_row("running", run) for run in holders), *(_row("waiting", run) for run in waiters)]
    notes = [f"run {run['runId']}" for run in (*holders, *waiters)]
    out.table(("State", "User", "Priority", "Since", "Action"), rows, notes=notes, indent=2)
    left_out = {
        "running": pool["running"] - len(holders),
        "waiting": pool["waiting"] - len(waiters),
    }
    if more := [f"{count:,} more {state}" for state, count in left_out.items() if count]:
        out.say(f"and {' and '.join(more)}", "dim", indent=2)


def _row(state: str, run: JsonObject) -> tuple[Cell, ...]:
    priority = run.get("priority") or ""
    return status(state), run["userId"], priority, relative(run["since"]), run["actionId"]

"""What has run and why, what will, and what is remembered."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, confirm
from rota.cli.show import (
    compact,
    dollars,
    gist,
    in_full,
    local,
    relative,
    seconds,
    short,
    show_run,
    status,
)
from rota.cli.terminal import Cell, Styled, Terminal
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.core.entities.action import Change
    from rota.core.entities.run import Run
    from rota.core.spending import Group, Month
    from rota.core.summaries import Stats, Summary, Upcoming

commands = group()

_INPUT_CHARACTERS = 60
_BAR_WIDTH = 24


class _AcrossOptions(inputs.SelectionOptions, total=False):
    action: Annotated[str | None, option("ID", "Only this action.")]


class _TimelineOptions(_AcrossOptions, total=False):
    timezone: Annotated[str | None, option("ZONE", "For a time that names none; by default, UTC.")]


class _HistoryOptions(TypedDict, total=False):
    status: Annotated[str | None, option("WORD", "Such as failed, skipped or running.")]
    trigger: Annotated[str | None, option("WORD", "schedule, manual or backfill.")]


class _RunsOptions(_TimelineOptions, _HistoryOptions, total=False):
    since: Annotated[str | None, option("TIME", "Such as 2h, yesterday or 2027-01-04.")]
    until: Annotated[str | None, option("TIME", "By default, now.")]


@command(commands)
def runs(session: Session, *, limit: inputs.Limit = None, **filters: Unpack[_RunsOptions]) -> None:
    """List the runs of all actions, newest first."""
    found = session.api.runs.list(**filters, limit=session.limit(limit))
    is_filtered = filters.keys() - {"action", "timezone"}
    session.show_list(found, _show_runs, "No runs match." if is_filtered else "No runs.")


@command(commands)
def agenda(
    session: Session,
    until: Annotated[str, option("TIME", "Such as 2h, tomorrow or 2027-01-04.")] = "1d",
    *,
    limit: inputs.Limit = None,
    **filters: Unpack[_TimelineOptions],
) -> None:
    """List the coming slots of all actions."""
    found = session.api.runs.agenda(**filters, until=until, limit=session.limit(limit))
    session.show_list(found, _show_agenda, f"No slot is coming; --until ({until}) looks further.")


@command(commands)
def history(
    session: Session,
    action_id: inputs.ActionId,
    *,
    limit: inputs.Limit = None,
    deleted: Annotated[bool, flag("--deleted", "Of a deleted action.")] = False,
    run: Annotated[str | None, option("RUN", "One run, with its errors and log.", "--run")] = None,
    **filters: Unpack[_HistoryOptions],
) -> None:
    """List an action's runs and skips, newest first."""
    if run is not None:
        session.show(session.api.runs.get(action_id, run), show_run)
        return
    listing = session.api.actions.history(
        action_id, **filters, deleted=deleted, limit=session.limit(limit)
    )
    session.show_list(listing, _show_history, "No runs match." if filters else "No runs.")


@command(commands)
def why(
    session: Session,
    action_id: inputs.ActionId,
    at: Annotated[
        str | None, option("TIME", "The slot at or before this, in the action's zone.")
    ] = None,
    run: Annotated[str | None, option("RUN", "A run, or a child, instead.", "--run")] = None,
) -> None:
    """Say what became of a slot; by default, the latest."""
    reply = session.api.actions.why(action_id, at, run)
    session.show(reply, reply.text)


@command(commands)
def changes(session: Session, action_id: inputs.ActionId, limit: inputs.Limit = None) -> None:
    """List who did what to an action."""
    listing = session.api.actions.changes(action_id, limit=session.limit(limit))
    session.show_list(listing, _show_changes, "No changes are on record.")


@command(commands)
def stats(
    session: Session,
    *,
    since: Annotated[str, option("TIME", "Such as 7d or yesterday.")] = "30d",
    by: Annotated[str | None, option("WHAT", "Spending by model, day, action or agent.")] = None,
    **filters: Unpack[_AcrossOptions],
) -> None:
    """Sum up runs for each agent and action."""
    session.show(session.api.runs.stats(**filters, since=since, by=by), partial(_show_stats, by))


@command(commands)
def memory(
    session: Session,
    owner: Annotated[str, argument("ID", "The action, or the agent.")],
    of_agent: Annotated[
        bool, flag("--agent", "ID is an agent: the memory that its actions share.")
    ] = False,
    clear: Annotated[bool, flag("--clear", "Delete all of it.")] = False,
    forget: Annotated[str | None, option("KEY", "Delete one key.")] = None,
    yes: inputs.Yes = False,
) -> None:
    """Show, or clear, what an action remembers from run to run."""
    resource = session.api.agents if of_agent else session.api.actions
    if forget is not None:
        confirm(f"Delete {forget} from the memory of {owner}?", yes=yes)
        session.show(resource.clear_memory(owner, forget), f"{owner} has forgotten {forget}.")
    elif clear:
        confirm(f"Clear the memory of {owner}?", yes=yes)
        session.show(resource.clear_memory(owner), f"Cleared the memory of {owner}.")
    else:
        found = resource.memory(owner)
        told = in_full(found.values or f"{owner} remembers nothing.")
        session.show(found, lambda out, _: out.text(told))


def _show_history(out: Terminal, runs: Sequence["Run"]) -> None:
    _show_table(out, runs, "run", lambda run: run.id)


def _show_runs(out: Terminal, runs: Sequence["Run"]) -> None:
    _show_table(out, runs, "action", lambda run: Styled(run.action_id, "bold"))


def _show_table(
    out: Terminal, runs: Sequence["Run"], heading: str, name: Callable[["Run"], Cell]
) -> None:
    """What needs words has a line of its own."""
    rows = [
        (
            name(run),
            local(run.slot),
            status(run.status),
            seconds(run.duration_seconds) if run.attempts else "",
        )
        for run in runs
    ]
    out.table((heading, "slot", "status", "took"), rows, notes=[_note(run) for run in runs])


def _note(run: "Run") -> str:
    is_late = run.trigger == "schedule" and (run.delay_seconds or 0) > 2
    remarks = (
        "preview" if run.dry_run else run.trigger * (run.trigger != "schedule"),
        f"{seconds(run.delay_seconds)} late" * is_late,
        f"{run.attempts} attempts" * (run.attempts > 1),
        f"rerun of {run.rerun_of}" * bool(run.rerun_of),
        f"input {short(compact(run.input), _INPUT_CHARACTERS)}" * bool(run.input),
        gist(run),
    )
    return "; ".join(filter(None, remarks))


def _show_agenda(out: Terminal, slots: Sequence["Upcoming"]) -> None:
    rows = [
        (local(each.run_at), relative(each.run_at), Styled(each.action_id, "bold"))
        for each in slots
    ]
    notes = [f"cannot run: {each.obstacle}" if each.obstacle else "" for each in slots]
    out.table(("when", "due", "action"), rows, notes=notes)


def _show_changes(out: Terminal, changes: Sequence["Change"]) -> None:
    rows = [(local(each.at, exact=True), each.kind, each.by, each.detail) for each in changes]
    out.table(("when", "change", "by", "detail"), rows)


def _show_stats(by: str | None, out: Terminal, stats: "Stats") -> None:
    if by:
        out.say(f"Since {local(stats.since)}. Days and months are UTC's.", "dim")
        _show_groups(out, by, stats.groups)
    else:
        _show_summaries(out, stats)
    if stats.months:
        out.line()
        out.table(("agent", "this month", "heading for", "budget", ""), map(_month, stats.months))
    if stats.truncated:
        out.say("Not all runs are counted; narrow it with --agent, --project or --since.", "yellow")


def _show_groups(out: Terminal, by: str, groups: Sequence["Group"]) -> None:
    usages = [each.usage for each in groups]
    sizes = [each.usd for each in usages]
    sizes = sizes if any(sizes) else [each.tokens for each in usages]
    block = "█" if out.has_unicode else "#"
    bars = (block * ceil(size / max(sizes) * _BAR_WIDTH) for size in sizes)
    rows = [
        (
            Styled(each.name, "bold"),
            f"{usage.model_calls:,}",
            f"{usage.tokens:,}",
            dollars(usage) or "",
            Styled(bar, "cyan"),
        )
        for each, usage, bar in zip(groups, usages, bars, strict=True)
    ]
    out.line("" if rows else "No model was called.")
    out.table((by, "calls", "tokens", "cost", ""), rows)


def _month(month: "Month") -> list[Cell]:
    return [
        Styled(month.agent_id, "bold"),
        month.words(month.spent),
        month.words(month.projected),
        "none" if month.budget is None else month.words(month.budget),
        Styled("will run out" if month.is_heading_over else "", "yellow"),
    ]


def _show_summaries(out: Terminal, stats: "Stats") -> None:
    out.say(f"Since {local(stats.since)}. Times are the median and the 99th percentile.", "dim")
    tables: dict[str, list[tuple[str, Summary]]] = {
        "agent": [(each.agent_id, each) for each in stats.agents],
        "action": [*((each.action_id, each) for each in stats.actions), ("(all)", stats.total)],
    }
    for kind, named in tables.items():
        if named:
            out.line()
            out.table(
                (kind, "runs", "slots run", "success", "on time", "delay", "duration"),
                [(Styled(name, "bold"), *_figures(summary)) for name, summary in named],
                notes=[_remarks(summary) for _, summary in named],
            )


def _figures(summary: "Summary") -> list[str]:
    rates = (summary.ran_rate, summary.success_rate, summary.on_time_rate)
    spreads = (summary.delay_seconds, summary.duration_seconds)
    return [
        f"{summary.runs:,}",
        *("-" if rate is None else f"{rate * 100:.4g}%" for rate in rates),
        *(f"{seconds(each.p50)} / {seconds(each.p99)}" if each else "-" for each in spreads),
    ]


def _remarks(summary: "Summary") -> str:
    skips = ", ".join(f"{count:,} {reason}" for reason, count in summary.skipped.items())
    remarks = (
        skips and f"skipped: {skips}",
        counted(summary.usage.tokens, "token") if summary.usage.tokens else None,
        dollars(summary.usage),
    )
    return "; ".join(filter(None, remarks))

"""The inside of a run: its steps and its log, and what it waits for."""

from typing import Annotated

import typer

from rota.cli.choosing import (
    approval_to_answer,
    approvals_named,
    run_to_read,
    run_to_rerun,
    run_to_signal,
)
from rota.cli.inputs import json_value
from rota.cli.session import ActionId, Limit, Session, Wait, command, group
from rota.cli.show.runs import LogWriter, show_approval, show_approvals, show_run, show_steps
from rota.cli.waiting import note_if_unserved, read_log, wait_for_run

commands = group()

RunId = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="By default, the latest that fits.")
]
Key = Annotated[
    str | None,
    typer.Option("--idempotency-key", "--key", metavar="TEXT", help="The same key does no more."),
]
Asked = Annotated[
    str, typer.Argument(metavar="ID", help="An approval, or an action that has just one.")
]
Note = Annotated[str, typer.Option(metavar="TEXT", help="The handler gets it with the answer.")]


@command(commands)
def steps(session: Session, action_id: ActionId, run: RunId = None, limit: Limit = None) -> None:
    """List a run's saved steps and its waits."""
    run = run_to_read(session, action_id) if run is None else run
    listing = session.api.runs.steps(action_id, run, limit=limit)
    session.show_list(listing, show_steps, f"Run {run} has saved no step.")


@command(commands)
def logs(
    session: Session,
    action_id: ActionId,
    run: RunId = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the run ends.")
    ] = False,
) -> None:
    """Print what each attempt of a run logged."""
    run = run_to_read(session, action_id, live_first=follow) if run is None else run
    if session.as_json and not follow:
        session.out.json(session.api.runs.logs(action_id, run).page().written())
        return
    writer = LogWriter(session.out, as_json=session.as_json)
    read_log(session, action_id, run, writer.write, follow=follow)
    writer.end_line()
    if writer.is_empty:
        session.err.say(f"Run {run} has logged nothing.", "dim")


@command(commands)
def signal(
    session: Session,
    action_id: ActionId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in the handler's wait_for.")],
    data: Annotated[
        str | None, typer.Option(metavar="JSON", help="What wait_for returns; by default, {}.")
    ] = None,
    run: RunId = None,
    key: Key = None,
) -> None:
    """Send a run a signal, which is kept until it waits."""
    value = None if data is None else json_value("--data", data)
    run = run_to_signal(session, action_id, name) if run is None else run
    reply = session.api.runs.signal(action_id, run, name, value, idempotency_key=key)
    session.show(reply, f"Sent {name} to run {run}.")
    note_if_unserved(session)


@command(commands)
def rerun(
    session: Session,
    action_id: ActionId,
    run: RunId = None,
    from_step: Annotated[
        str | None,
        typer.Option("--from", metavar="STEP", help="Do this step, and the later ones, again."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Keep no step.")] = False,
    key: Key = None,
    wait: Wait = False,
) -> None:
    """Run an ended run again, from its saved steps.

    The new run has the old one's slot and input, and the action's config as it is today.
    """
    if fresh and from_step is not None:
        raise typer.BadParameter("give --from or --fresh, not both")
    run = run_to_rerun(session, action_id) if run is None else run
    new = session.api.runs.rerun(
        action_id, run, from_step=from_step, fresh=fresh, idempotency_key=key
    )
    if not wait:
        session.show(new, f"Rerunning {run} as run {new.id}.")
        note_if_unserved(session)
        return
    session.show(new := wait_for_run(session, new), show_run)
    if new.status != "succeeded":
        raise typer.Exit(1)


@command(commands)
def approvals(
    session: Session,
    asked: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="An approval or an action, to see all of its data."),
    ] = None,
    limit: Limit = None,
) -> None:
    """List the questions that wait for an answer."""
    if asked is None:
        listing = session.api.approvals.list(limit=limit)
        session.show_list(listing, show_approvals, "No approval is waiting.")
        return
    found = [each.written() for each in approvals_named(session, asked)][:limit]
    if session.as_json:
        session.out.json({"items": found, "next": None})
        return
    for position, approval in enumerate(found):
        if position:
            session.out.line()
        show_approval(session.out, approval)
    if not found:
        session.out.say(f"No approval of {asked} is waiting.")


@command(commands)
def approve(session: Session, asked: Asked, note: Note = "", run: RunId = None) -> None:
    """Answer yes to a run's question."""
    reply = session.api.approvals.approve(approval_to_answer(session, asked, run), note=note)
    session.show(reply, f"Approved {reply.id}, for {reply.action_id}: {reply.question}")
    note_if_unserved(session)


@command(commands)
def reject(session: Session, asked: Asked, note: Note = "", run: RunId = None) -> None:
    """Answer no to a run's question."""
    reply = session.api.approvals.reject(approval_to_answer(session, asked, run), note=note)
    session.show(reply, f"Rejected {reply.id}, for {reply.action_id}: {reply.question}")
    note_if_unserved(session)

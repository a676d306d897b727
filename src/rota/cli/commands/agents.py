"""Agents, and what they produce: drafts to review, and documents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from rota.cli.inputs import PatchFile, PatchText, patch_of
from rota.cli.session import Limit, Project, Session, Yes, command, confirm, group
from rota.cli.show.actions import counters_text
from rota.cli.show.runs import show_documents, show_draft, show_drafts
from rota.cli.terminal import Styled, Terminal, compact, short, status
from rota.client.requests import given
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject
from rota.core.text import format_dollars

commands = group("Manage agents.")

AgentId = Annotated[str, typer.Argument(metavar="ID", help="The agent.")]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="Its name in titles.")]
Goal = Annotated[str | None, typer.Option(metavar="TEXT", help="What it works toward.")]
Instructions = Annotated[str | None, typer.Option(metavar="TEXT", help="How it should work.")]
Sources = Annotated[
    list[str] | None, typer.Option("--source", metavar="URL", help="A feed; may be repeated.")
]

drafts = group("List and review what agents found.")
documents = group("Read digests and reports.")

Owner = Annotated[
    str | None, typer.Option("--agent", metavar="ID", help="Needed if there is more than one.")
]
DraftId = Annotated[str, typer.Argument(metavar="ID", help="The draft.")]

_AGENTS_NAMED = 10


@command(commands, "list")
def list_agents(session: Session, project: Project = None) -> None:
    """List agents."""
    session.show_list(session.api.agents.list(project=project), _show_agents, "No agents.")


@command(commands)
def show(session: Session, agent_id: AgentId) -> None:
    """Show an agent."""
    session.show(session.api.agents.get(agent_id), _show_agent)


@command(commands)
def create(
    session: Session,
    agent_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Needed unless --file is given.")
    ] = None,
    name: Name = None,
    goal: Goal = None,
    instructions: Instructions = None,
    sources: Sources = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="As `rota create -f`.")
    ] = None,
) -> None:
    """Create an agent."""
    body = given(id=agent_id, name=name, goal=goal, instructions=instructions, sources=sources)
    if bool(body) == bool(file):
        raise typer.BadParameter("give either an id, with its options, or --file")
    if file:
        from rota.cli.creating import create_all

        create_all(session, file, dry_run=False, paused=False)
        return
    api = session.connect(creates=True, folder=Path.cwd())
    session.show(api.agents.submit(body)[0], f"Created agent {agent_id}.")


@command(commands)
def update(
    session: Session,
    agent_id: AgentId,
    name: Name = None,
    goal: Goal = None,
    instructions: Instructions = None,
    sources: Sources = None,
    new_status: Annotated[
        str | None, typer.Option("--status", metavar="WORD", help="active or paused.")
    ] = None,
    patch: PatchText = None,
    file: PatchFile = None,
) -> None:
    """Change only what is given."""
    flags = given(
        name=name, goal=goal, instructions=instructions, sources=sources, status=new_status
    )
    _patch(session, agent_id, patch_of(patch, file, flags), f"Updated agent {agent_id}.")


@command(commands)
def pause(session: Session, agent_id: AgentId) -> None:
    """Skip the slots of all of an agent's actions."""
    _patch(session, agent_id, {"status": "paused"}, f"Paused agent {agent_id}.")


@command(commands)
def resume(session: Session, agent_id: AgentId) -> None:
    """Make a paused agent active."""
    _patch(session, agent_id, {"status": "active"}, f"Resumed agent {agent_id}.")


@command(commands)
def delete(session: Session, agent_id: AgentId, yes: Yes = False) -> None:
    """Delete an agent, with its drafts and documents."""
    confirm(f"Delete {agent_id}, with its drafts, reviews and documents?", yes=yes)
    session.show(session.api.agents.delete(agent_id), f"Deleted agent {agent_id}.")


def _patch(session: Session, agent_id: str, body: JsonObject, told: str) -> None:
    session.show(session.api.agents.update(agent_id, **body), told)


def _show_agents(out: Terminal, agents: Sequence[JsonObject]) -> None:
    rows = [
        (
            Styled(each["id"], "bold"),
            status(each["status"]),
            each["project"] or "",
            short(each["goal"], 200),
        )
        for each in agents
    ]
    out.table(("agent", "status", "project", "goal"), rows)


def _show_agent(out: Terminal, agent: JsonObject) -> None:
    out.table((), [(Styled(agent["id"], "bold"), agent["name"])])
    out.facts(
        {
            "Status": status(agent["status"]),
            "Goal": agent["goal"],
            "Instructions": agent["instructions"],
            "Sources": compact(agent["sources"]) if agent["sources"] else None,
            "Model": agent["model"] and f"{agent['model']['provider']} {agent['model']['name']}",
            "Budget": _budget_text(agent["budget"], "a run", "a day", "a month"),
            "Left": _budget_text(agent.get("budgetLeft") or {}, "", "today", "this month"),
            "In all": counters_text(agent["counters"]),
            "Project": agent["project"],
            "File": agent["file"],
        }
    )


def _budget_text(amounts: JsonObject, run: str, day: str, month: str) -> str:
    parts = []
    for period, words in {"Run": run, "Day": day, "Month": month}.items():
        if (dollars := amounts.get(f"usdPer{period}")) is not None:
            parts.append(f"{format_dollars(dollars)} {words}")
        if (tokens := amounts.get(f"per{period}")) is not None:
            parts.append(f"{tokens:,} tokens {words}")
    return ", ".join(parts)


@command(drafts, "list")
def list_drafts(
    session: Session,
    agent: Owner = None,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="WORD", help="pending, accepted, rejected or archived."),
    ] = None,
    limit: Limit = None,
) -> None:
    """List drafts: the latest run's first, best first."""
    listing = session.api.drafts.list(
        _owner(session, agent), status=status, limit=session.limit(limit)
    )
    session.show_list(listing, show_drafts, "No drafts.")


@command(drafts, "show")
def get_draft(session: Session, draft_id: DraftId, agent: Owner = None) -> None:
    """Show a draft, and why it has its score."""
    session.show(session.api.drafts.get(_owner(session, agent), draft_id), show_draft)


@command(drafts)
def review(
    session: Session,
    draft_id: DraftId,
    score: Annotated[float, typer.Option(metavar="N", help="0 to 10; 5 or more accepts it.")],
    agent: Owner = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="For the agent.")] = None,
) -> None:
    """Score a draft. The agent learns from it."""
    draft = session.api.drafts.review(_owner(session, agent), draft_id, score, note)
    session.show(draft, f"{draft.status.capitalize()}: {draft.title}")


@command(documents, "list")
def list_documents(
    session: Session,
    agent: Owner = None,
    kind: Annotated[
        str | None, typer.Option("--type", metavar="WORD", help="Such as digest or report.")
    ] = None,
    limit: Limit = None,
) -> None:
    """List documents, newest first."""
    listing = session.api.documents.list(
        _owner(session, agent), type=kind, limit=session.limit(limit)
    )
    session.show_list(listing, show_documents, "No documents.")


@command(documents, "show")
def get_document(
    session: Session,
    document_id: Annotated[str, typer.Argument(metavar="ID", help="The document.")],
    agent: Owner = None,
) -> None:
    """Print a document's Markdown."""
    document = session.api.documents.get(_owner(session, agent), document_id)
    session.show(document, lambda out, reply: out.text(reply["content"]))


def _owner(session: Session, agent: str | None) -> str:
    if agent is not None:
        return agent
    known = [each.id for each in session.api.agents.list(limit=_AGENTS_NAMED)]
    if not known:
        raise RotaError("there are no agents yet", code="agent_not_found")
    if len(known) > 1:
        raise typer.BadParameter(f"choose an agent with --agent, such as {', '.join(known)}")
    return known[0]

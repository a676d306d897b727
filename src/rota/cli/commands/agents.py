from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from rota.cli.command import Project, Yes, command, confirm, group
from rota.cli.files.patches import PatchFile, PatchText, patch_of
from rota.cli.session import Session
from rota.cli.show.actions import counters_text
from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import compact, short, status
from rota.client.requests import given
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
        from rota.cli.tasks.creating import create_all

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

"""Agents, and what they produce: drafts to review, and documents."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

import typer

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, option
from rota.cli.session import Session, confirm
from rota.cli.show import compact, counters_text, local, short, status
from rota.cli.terminal import Styled, Terminal
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject, given
from rota.core.text import format_dollars

if TYPE_CHECKING:
    from rota.contract.agents import AgentView
    from rota.core.entities.agent import Document, Draft
    from rota.core.entities.budget import Budget, BudgetLeft

commands = group("Manage agents.")
drafts = group("List and review what agents found.")
documents = group("Read digests and reports.")

AgentId = Annotated[str, argument("ID", "The agent.")]
Owner = Annotated[str | None, option("ID", "Needed if there is more than one.", "--agent")]
DraftId = Annotated[str, argument("ID", "The draft.")]

_AGENTS_NAMED = 10


class _AgentOptions(TypedDict, total=False):
    name: Annotated[str | None, option("TEXT", "Its name in titles.")]
    goal: Annotated[str | None, option("TEXT", "What it works toward.")]
    instructions: Annotated[str | None, option("TEXT", "How it should work.")]
    sources: Annotated[list[str] | None, option("URL", "A feed; may be repeated.", "--source")]


@command(commands, "list")
def list_agents(session: Session, project: inputs.Project = None) -> None:
    """List agents."""
    session.show_list(session.api.agents.list(project=project), _show_agents, "No agents.")


@command(commands, "show")
def show_agent(session: Session, agent_id: AgentId) -> None:
    """Show an agent."""
    session.show(session.api.agents.get(agent_id), _show_agent)


@command(commands)
def create(
    session: Session,
    agent_id: Annotated[str | None, argument("ID", "Needed unless --file is given.")] = None,
    *,
    file: Annotated[Path | None, option("FILE", "As `rota create -f`.", "--file", "-f")] = None,
    **keys: Unpack[_AgentOptions],
) -> None:
    """Create an agent."""
    body = given(id=agent_id, **keys)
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
    *,
    new_status: Annotated[str | None, option("WORD", "active or paused.", "--status")] = None,
    patch: inputs.PatchText = None,
    file: inputs.PatchFile = None,
    **keys: Unpack[_AgentOptions],
) -> None:
    """Change only what is given."""
    flags = given(**keys, status=new_status)
    _patch(session, agent_id, inputs.patch_of(patch, file, flags), f"Updated agent {agent_id}.")


@command(commands)
def pause(session: Session, agent_id: AgentId) -> None:
    """Skip the slots of all of an agent's actions."""
    _patch(session, agent_id, {"status": "paused"}, f"Paused agent {agent_id}.")


@command(commands)
def resume(session: Session, agent_id: AgentId) -> None:
    """Make a paused agent active."""
    _patch(session, agent_id, {"status": "active"}, f"Resumed agent {agent_id}.")


@command(commands)
def delete(session: Session, agent_id: AgentId, yes: inputs.Yes = False) -> None:
    """Delete an agent, with its drafts and documents."""
    confirm(f"Delete {agent_id}, with its drafts, reviews and documents?", yes=yes)
    session.show(session.api.agents.delete(agent_id), f"Deleted agent {agent_id}.")


def _patch(session: Session, agent_id: str, body: JsonObject, told: str) -> None:
    session.show(session.api.agents.update(agent_id, **body), told)


def _show_agents(out: Terminal, agents: Sequence["AgentView"]) -> None:
    rows = [
        (
            Styled(each.id, "bold"),
            status(each.status),
            each.project or "",
            short(each.goal, 200),
        )
        for each in agents
    ]
    out.table(("agent", "status", "project", "goal"), rows)


def _show_agent(out: Terminal, agent: "AgentView") -> None:
    model, budget, left = agent.model, agent.budget, agent.budget_left
    a_run = _amounts("a run", budget.usd_per_run, budget.per_run)
    out.table((), [(Styled(agent.id, "bold"), agent.name)])
    out.facts(
        {
            "Status": status(agent.status),
            "Goal": agent.goal,
            "Instructions": agent.instructions,
            "Sources": compact(agent.written()["sources"]) if agent.sources else None,
            "Model": f"{model.provider} {model.name}" if model else None,
            "Budget": ", ".join(a_run + _by_period(budget, "a day", "a month")),
            "When spent": None if budget.when_spent == "fail" else budget.when_spent,
            "Left": ", ".join(_by_period(left, "today", "this month")) if left else None,
            "In all": counters_text(agent.counters) if agent.counters else None,
            "Project": agent.project,
            "File": agent.file,
        }
    )


def _by_period(budget: "Budget | BudgetLeft", day: str, month: str) -> list[str]:
    return [
        *_amounts(day, budget.usd_per_day, budget.per_day),
        *_amounts(month, budget.usd_per_month, budget.per_month),
    ]


def _amounts(period: str, usd: float | None, tokens: int | None) -> list[str]:
    amounts = [] if usd is None else [f"{format_dollars(usd)} {period}"]
    return amounts if tokens is None else [*amounts, f"{tokens:,} tokens {period}"]


@command(drafts, "list")
def list_drafts(
    session: Session,
    agent: Owner = None,
    status: Annotated[
        str | None, option("WORD", "pending, accepted, rejected or archived.", "--status")
    ] = None,
    limit: inputs.Limit = None,
) -> None:
    """List drafts: the latest run's first, best first."""
    listing = session.api.drafts.list(
        _owner(session, agent), status=status, limit=session.limit(limit)
    )
    session.show_list(listing, _show_drafts, "No drafts.")


@command(drafts, "show")
def show_draft(session: Session, draft_id: DraftId, agent: Owner = None) -> None:
    """Show a draft, and why it has its score."""
    session.show(session.api.drafts.get(_owner(session, agent), draft_id), _show_draft)


@command(drafts)
def review(
    session: Session,
    draft_id: DraftId,
    score: Annotated[float, option("N", "0 to 10; 5 or more accepts it.")],
    agent: Owner = None,
    note: Annotated[str | None, option("TEXT", "For the agent.")] = None,
) -> None:
    """Score a draft. The agent learns from it."""
    draft = session.api.drafts.review(_owner(session, agent), draft_id, score, note)
    session.show(draft, f"{draft.status.capitalize()}: {draft.title}")


@command(documents, "list")
def list_documents(
    session: Session,
    agent: Owner = None,
    kind: Annotated[str | None, option("WORD", "Such as digest or report.", "--type")] = None,
    limit: inputs.Limit = None,
) -> None:
    """List documents, newest first."""
    listing = session.api.documents.list(
        _owner(session, agent), type=kind, limit=session.limit(limit)
    )
    session.show_list(listing, _show_documents, "No documents.")


@command(documents, "show")
def show_document(
    session: Session,
    document_id: Annotated[str, argument("ID", "The document.")],
    agent: Owner = None,
) -> None:
    """Print a document's Markdown."""
    document = session.api.documents.get(_owner(session, agent), document_id)
    session.show(document, lambda out, reply: out.text(reply.content))


def _owner(session: Session, agent: str | None) -> str:
    if agent is not None:
        return agent
    known = [each.id for each in session.api.agents.list(limit=_AGENTS_NAMED)]
    if not known:
        raise RotaError("there are no agents yet", code="agent_not_found")
    if len(known) > 1:
        raise typer.BadParameter(f"choose an agent with --agent, such as {', '.join(known)}")
    return known[0]


def _show_drafts(out: Terminal, drafts: Sequence["Draft"]) -> None:
    rows = [
        (each.id, f"{each.score:4.1f}", status(each.status), short(each.title, 100))
        for each in drafts
    ]
    out.table(("draft", "score", "status", "title"), rows, notes=[each.url for each in drafts])


def _show_draft(out: Terminal, draft: "Draft") -> None:
    review = draft.review
    out.say(draft.title, "bold")
    out.facts(
        {
            "Draft": draft.id,
            "Type": draft.type,
            "Link": draft.url,
            "Summary": draft.summary,
            "Score": f"{draft.score:.1f}",
            "Why": draft.why,
            "Status": status(draft.status),
            "Review": f"{review.score:g}  {review.note}" if review else None,
            "Source": draft.source,
            "Found": f"{local(draft.created_at)}, by {draft.action_id}",
        }
    )


def _show_documents(out: Terminal, documents: Sequence["Document"]) -> None:
    rows = [(each.id, each.type, local(each.created_at), each.title) for each in documents]
    out.table(("document", "type", "written", "title"), rows)

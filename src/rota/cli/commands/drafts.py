"""What agents produce: drafts to review, and documents."""

from typing import Annotated

import typer

from rota.cli.command import Limit, command, group
from rota.cli.session import Session
from rota.cli.show.drafts import show_documents, show_draft, show_drafts
from rota.core.errors import RotaError

drafts = group("List and review what agents found.")
documents = group("Read digests and reports.")

Owner = Annotated[
    str | None, typer.Option("--agent", metavar="ID", help="Needed if there is more than one.")
]
DraftId = Annotated[str, typer.Argument(metavar="ID", help="The draft.")]

_AGENTS_NAMED = 10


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

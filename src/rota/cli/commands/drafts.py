"""What agents produce: drafts to review, and documents."""

from typing import Annotated

import typer

from rota.cli.command import Limit, command, group
from rota.cli.session import Session
from rota.cli.show.drafts import show_documents, show_draft, show_drafts
from rota.client.client import given, path_of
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
    path = _path(session, agent, "drafts")
    listing = session.api.listing(path, session.limit(limit), status=status)
    session.show_list(listing, show_drafts, "No drafts.")


@command(drafts, "show")
def get_draft(session: Session, draft_id: DraftId, agent: Owner = None) -> None:
    """Show a draft, and why it has its score."""
    session.show(session.api.get(_path(session, agent, "drafts", draft_id)), show_draft)


@command(drafts)
def review(
    session: Session,
    draft_id: DraftId,
    score: Annotated[float, typer.Option(metavar="N", help="0 to 10; 5 or more accepts it.")],
    agent: Owner = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="For the agent.")] = None,
) -> None:
    """Score a draft. The agent learns from it."""
    path = _path(session, agent, "drafts", draft_id, "review")
    draft = session.api.send("POST", path, given(score=score, note=note), repeatable=True)
    session.show(draft, f"{draft['status'].capitalize()}: {draft['title']}")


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
    path = _path(session, agent, "documents")
    listing = session.api.listing(path, session.limit(limit), type=kind)
    session.show_list(listing, show_documents, "No documents.")


@command(documents, "show")
def get_document(
    session: Session,
    document_id: Annotated[str, typer.Argument(metavar="ID", help="The document.")],
    agent: Owner = None,
) -> None:
    """Print a document's Markdown."""
    document = session.api.get(_path(session, agent, "documents", document_id))
    session.show(document, lambda out, reply: out.text(reply["content"]))


def _path(session: Session, agent: str | None, *parts: str) -> str:
    if agent is None:
        known = [each["id"] for each in session.api.listing("/agents", _AGENTS_NAMED)["items"]]
        if not known:
            raise RotaError("there are no agents yet", code="agent_not_found")
        if len(known) > 1:
            raise typer.BadParameter(f"choose an agent with --agent, such as {', '.join(known)}")
        agent = known[0]
    return path_of("agents", agent, *parts)

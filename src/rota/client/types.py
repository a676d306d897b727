"""The classes of the client's replies, for annotations."""

from rota.api.paging import Page
from rota.api.routes.durable import LogPiece, StepView
from rota.api.views import ActionView, AgentView, BackfillView, GrantView
from rota.client.listing import Listing
from rota.core.entities.budget import Quota
from rota.core.entities.draft import Document, Draft
from rota.core.entities.run import Run
from rota.core.entities.step import Approval
from rota.core.summaries import Stats, Upcoming

__all__ = [
    "Action",
    "Agent",
    "Approval",
    "Backfill",
    "Document",
    "Draft",
    "Grant",
    "Listing",
    "LogPiece",
    "Page",
    "Quota",
    "Run",
    "Stats",
    "Step",
    "Upcoming",
]

Action = ActionView
Agent = AgentView
Backfill = BackfillView
Grant = GrantView
Step = StepView

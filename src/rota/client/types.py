"""The classes of the client's replies, for annotations."""

from rota.client.connection import Listing
from rota.contract.actions import ActionView, BackfillView, HookView
from rota.contract.agents import AgentView
from rota.contract.runs import ApprovalView, CallView, LogPiece, StepView
from rota.contract.stack import GrantView
from rota.contract.verbs import Page
from rota.core.entities.agent import Document, Draft
from rota.core.entities.budget import Quota
from rota.core.entities.run import Run
from rota.core.summaries import Stats, Upcoming

__all__ = [
    "Action",
    "Agent",
    "Approval",
    "Backfill",
    "Document",
    "Draft",
    "Grant",
    "HookView",
    "Listing",
    "LogPiece",
    "ModelCall",
    "Page",
    "Quota",
    "Run",
    "Stats",
    "Step",
    "Upcoming",
]

Action = ActionView
Agent = AgentView
Approval = ApprovalView
Backfill = BackfillView
Grant = GrantView
ModelCall = CallView
Step = StepView

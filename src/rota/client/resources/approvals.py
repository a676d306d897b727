from typing import Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import path_of
from rota.contract.runs import AnsweredApproval
from rota.contract.verbs import Page
from rota.core.entities.step import Approval


class ApprovalsClient(Resource):
    def list(self, *, action: str | None = None, **paging: Unpack[Paging]) -> Listing[Approval]:
        """The questions that wait for an answer, oldest first."""
        return Listing(self._api, Page[Approval], "/approvals", action=action, **paging)

    def approve(self, id: str, *, note: str = "") -> AnsweredApproval:
        return self._answer(id, "approve", note)

    def reject(self, id: str, *, note: str = "") -> AnsweredApproval:
        return self._answer(id, "reject", note)

    def _answer(self, id: str, verdict: str, note: str) -> AnsweredApproval:
        path = path_of("approvals", id, verdict)
        return self._api.send(AnsweredApproval, "POST", path, {"note": note}, repeatable=True)

"""Telling an action's owner that its health has changed, or that a run needs them."""

import logging
from collections.abc import Callable

from rota.core import plan as plans
from rota.core.entities.action import Action, Notice
from rota.core.entities.agent import Agent
from rota.core.entities.definition import fingerprint
from rota.core.plan.notices import owners_channels, wording
from rota.ports.host import Gateways
from rota.storage.ledger import Decision, Ledger, names, ref_of
from rota.timing import format_time

log = logging.getLogger("rota")

_HEADLINES = {
    "ok": "has recovered",
    "failing": "is failing",
    "missing_slots": "missed its time",
    "no_grant": "has lost its grant",
}


class Notifier:
    def __init__(self, ledger: Ledger, gateways_for: Callable[[str], Gateways]) -> None:
        self._ledger = ledger
        self._gateways_for = gateways_for

    def send(self, action: Action, agent: Agent | None, notice: Notice) -> None:
        """Send to the channels that lack the notice. It stays queued while any may yet take it."""
        from rota.delivery import DeliveryError, Message, markdown, send

        name = action.definition.title or action.id
        at = format_time(notice.at)
        message = Message(
            id=notice.id,
            type="notice",
            title=f"{name} {notice.headline or _HEADLINES[notice.health]}",
            markdown="\n\n".join(map(markdown.text, wording(action, notice))),
            data={"actionId": action.id, "health": notice.health, "at": at, **(notice.data or {})},
        )
        sent, done = list(notice.sent), True
        for channel in owners_channels(action, agent):
            if (channel_name := fingerprint(channel)) in sent:
                continue
            try:
                send(message, channel, self._gateways_for(action.user))
            except DeliveryError as error:
                log.error("notice not delivered", extra={**names(action), "error": str(error)})
                if error.transient:
                    done = False
                    continue
            sent.append(channel_name)
        self._ledger.change(
            ref_of(action),
            lambda current, now: Decision(
                plans.notice_sent(current, notice.id, sent, now, done=done)
            ),
        )

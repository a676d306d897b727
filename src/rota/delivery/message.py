"""What is sent to a channel, and what goes wrong there."""

from dataclasses import dataclass

from rota.core.outside import OutsideError
from rota.core.payloads import JsonObject


@dataclass(frozen=True)
class Message:
    id: str  # the same in every retry, so that a receiver can drop a double
    type: str
    title: str  # plain text
    markdown: str
    data: JsonObject  # for webhooks only


class DeliveryError(OutsideError):
    """A receiver did not take what was sent. The text holds no URL and no secret."""

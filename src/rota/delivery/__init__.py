"""Getting documents and notices to their channels: Slack, email and signed webhooks."""

from rota.delivery import markdown
from rota.delivery.message import DeliveryError, Message
from rota.delivery.sending import send

__all__ = ["DeliveryError", "Message", "markdown", "send"]

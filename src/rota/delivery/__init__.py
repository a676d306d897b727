"""Getting documents and notices to their channels: Slack, email and signed webhooks."""

from rota.delivery import markdown
from rota.delivery.markdown import Message
from rota.delivery.sending import DeliveryError, send

__all__ = ["DeliveryError", "Message", "markdown", "send"]

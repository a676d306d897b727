"""Getting documents and notices to their channels: Slack, email and signed webhooks."""

from rota.handlers.delivery import markdown
from rota.handlers.delivery.message import DeliveryError, Message
from rota.handlers.delivery.publishing import publish
from rota.handlers.delivery.sending import send

__all__ = ["DeliveryError", "Message", "markdown", "publish", "send"]

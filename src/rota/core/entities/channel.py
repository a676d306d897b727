"""Where a document or a notice is delivered."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from rota.core.secrets import SecretRef, TextOrSecret
from rota.core.values import Model, OneOrMore, one_of

MAX_CHANNELS = 10
MAX_RECIPIENTS = 20


def _address(value: str) -> str:
    if len(value) > 254 or not re.fullmatch(r"[\w.+'-]+@[\w-]+(\.[\w-]+)*", value, re.ASCII):
        raise ValueError("should be one plain address, such as ops@example.com")
    return value


def _url(value: str | SecretRef) -> str | SecretRef:
    if isinstance(value, str) and not re.fullmatch(r"https?://[^\s/]\S*", value):
        raise ValueError("should be an http or https URL")
    return value


# In a handler's config, where a secret has been filled in by the time that it is read.
Url = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=2000), AfterValidator(_url)
]
UrlOrSecret = Annotated[TextOrSecret, AfterValidator(_url)]
Address = Annotated[str, AfterValidator(_address)]


class SlackChannel(Model):
    slack: UrlOrSecret


class EmailChannel(Model):
    email: Annotated[list[Address], Field(min_length=1, max_length=MAX_RECIPIENTS), OneOrMore]


class WebhookChannel(Model):
    webhook: UrlOrSecret
    signing_secret: TextOrSecret | None = None


_KINDS: dict[str, type[Model]] = {
    "slack": SlackChannel,
    "email": EmailChannel,
    "webhook": WebhookChannel,
}


def _kind(value: object) -> type[Model]:
    for key, model in _KINDS.items():
        if isinstance(value, dict) and key in value:
            return model
    raise ValueError("should be {slack: URL}, {email: ADDRESS} or {webhook: URL}")


Channel = Annotated[SlackChannel | EmailChannel | WebhookChannel, one_of(_kind)]
Channels = Annotated[list[Channel], Field(max_length=MAX_CHANNELS), OneOrMore]

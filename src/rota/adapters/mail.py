"""Mail through SES or SMTP, to those addresses only that the operator allows."""

import smtplib
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, getaddresses, make_msgid, parseaddr
from threading import Timer
from time import monotonic
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from rota.core.errors import Misconfigured, Unavailable
from rota.core.payloads import clip
from rota.core.secrets import hide
from rota.ports.web import Mailer, MailError
from rota.settings import Settings

if TYPE_CHECKING:
    from types_boto3_sesv2 import SESV2Client

CONNECT_SECONDS = 20
# Servers hold back their greeting, or any other reply, to put off senders of spam.
REPLY_SECONDS = 90
# Within a run's default `timeout`.
SEND_SECONDS = 240
GOODBYE_SECONDS = 2
MAX_REASON_BYTES = 250

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")

_SES_BUSY = ("TooManyRequestsException", "LimitExceededException", "ThrottlingException")


@dataclass(frozen=True)
class OperatorsMailer:
    """A setting that is missing matters only to a run that sends mail."""

    settings: Settings
    # For the operator's own user, who needs no list of allowed addresses.
    trusted: bool

    def send(self, message: EmailMessage) -> None:
        self.transport_to(_recipients(message)).send(message)

    def transport_to(self, addresses: Sequence[str]) -> Mailer:
        allowed = self.settings.mail_allow
        for address in addresses:
            if not (_is_listed(address, allowed) if allowed else self.trusted):
                raise MailError(f"the operator has not allowed mail to {address} (ROTA_MAIL_ALLOW)")
        sender, url = self.settings.mail_from, self.settings.smtp_url
        if sender and self.settings.deployed:
            return SesMailer(sender)
        if sender and url:
            return SmtpMailer(sender, url)
        is_set = {"ROTA_MAIL_FROM": sender, "ROTA_SMTP_URL": url or self.settings.deployed}
        unset = " and ".join(name for name, value in is_set.items() if not value)
        raise MailError(f"mail is not set up: set {unset}")


def _is_listed(address: str, allowed: Sequence[str]) -> bool:
    name, _, domain = address.lower().rpartition("@")
    listed = {entry.lower() for entry in allowed}
    # Some servers relay a%b.example@ours and b.example!a@ours on to b.example.
    return address.lower() in listed or (f"@{domain}" in listed and not set(name) & set("%!@"))


@dataclass(frozen=True)
class SesMailer:
    sender: str
    client: "SESV2Client | None" = None

    def send(self, message: EmailMessage) -> None:
        from botocore import exceptions as aws

        recipients, raw = _recipients(message), _as_sent(message, self.sender)
        try:
            (self.client or _ses_client()).send_email(
                FromEmailAddress=formataddr(parseaddr(self.sender)),
                Destination={"ToAddresses": recipients},
                Content={"Raw": {"Data": raw}},
            )
        except (Misconfigured, Unavailable) as error:
            raise MailError(error.message) from None
        except aws.ClientError as error:
            code, reason = (error.response["Error"].get(key, "") for key in ("Code", "Message"))
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise MailError(
                f"SES refused the mail: {code}: {clip(str(reason), MAX_REASON_BYTES)}",
                transient=code in _SES_BUSY or status >= 500,
            ) from None
        except aws.BotoCoreError as error:
            raise MailError(
                f"cannot reach SES: {type(error).__name__}",
                transient=isinstance(error, aws.ConnectionError | aws.HTTPClientError),
            ) from None


def _ses_client() -> "SESV2Client":
    from botocore.config import Config

    from rota.adapters.aws.clients import client

    # SES has no idempotency token, so a retry that nobody sees could mail twice.
    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=REPLY_SECONDS,
        retries={"total_max_attempts": 1},
    )
    ses: SESV2Client = client("sesv2", config)
    return ses


@dataclass(frozen=True)
class SmtpMailer:
    sender: str
    url: str = field(repr=False)
    seconds: float = SEND_SECONDS

    def send(self, message: EmailMessage) -> None:
        recipients, raw = _recipients(message), _as_sent(message, self.sender)
        sender, server = _address_of(self.sender), SmtpServer.at(self.url)
        try:
            with _session(server, sender.rpartition("@")[2], self.seconds) as smtp:
                _expect(smtp.mail(sender), sender)
                # One refusal stops the mail for all, so that a retry sends nobody a double.
                for address in recipients:
                    _expect(smtp.rcpt(address), address)
                # To give up on a server that is scanning the mail would be to send it twice.
                _wait_up_to(self.seconds, smtp)
                _expect(smtp.data(raw), "the mail")
        except (OSError, UnicodeError) as error:
            raise _smtp_error(error, server) from None


@dataclass(frozen=True)
class SmtpServer:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)

    @classmethod
    def at(cls, url: str) -> Self:
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in _PORTS and parts.hostname and parts.path in ("", "/"):
                port = parts.port or _PORTS[parts.scheme]
                user, password = unquote(parts.username or ""), unquote(parts.password or "")
                return cls(parts.scheme, parts.hostname, port, user, password)
        raise MailError(
            "ROTA_SMTP_URL should be SCHEME://USER:PASSWORD@HOST:PORT, with the scheme smtp, "
            "smtp+starttls or smtps, and any / ? # or @ in the password percent-encoded"
        )

    @property
    def needs_starttls(self) -> bool:
        """As asked; and also where a password would cross a network in the clear."""
        exposed = self.scheme == "smtp" and bool(self.user) and self.host not in _THIS_MACHINE
        return exposed or self.scheme == "smtp+starttls"


@contextmanager
def _session(server: SmtpServer, own_domain: str, seconds: float) -> Iterator[smtplib.SMTP]:
    ends = monotonic() + seconds
    with ExitStack() as stack:

        class Client(smtplib.SMTP):
            def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
                plain = stack.enter_context(socket.create_connection((host, port), CONNECT_SECONDS))
                plain.settimeout(timeout)
                stack.enter_context(_cut_off(plain, ends - monotonic()))
                if server.scheme != "smtps":
                    return plain
                return ssl.create_default_context().wrap_socket(plain, server_hostname=host)

        smtp = Client(server.host, server.port, own_domain, REPLY_SECONDS)
        stack.enter_context(closing(smtp))
        if server.needs_starttls:
            smtp.starttls(context=ssl.create_default_context())
        smtp.ehlo_or_helo_if_needed()
        if server.user:
            smtp.login(server.user, server.password)
        yield smtp
        # The mail has been taken, whatever becomes of the goodbye.
        with suppress(OSError):
            _wait_up_to(GOODBYE_SECONDS, smtp)
            smtp.quit()


def _wait_up_to(seconds: float, smtp: smtplib.SMTP) -> None:
    if smtp.sock:
        smtp.sock.settimeout(seconds)


@contextmanager
def _cut_off(connection: socket.socket, seconds: float) -> Iterator[None]:
    """A socket's timeout is for each read, so a server that trickles would never meet it."""
    # A duplicate, since TLS takes the original's descriptor away.
    with connection.dup() as duplicate:

        def shut() -> None:
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

        timer = Timer(seconds, shut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _expect(reply: tuple[int, bytes], about: str) -> None:
    code, words = reply
    if not 200 <= code < 300:
        raise smtplib.SMTPResponseException(code, words + f" (about {about})".encode())


def _smtp_error(error: OSError | UnicodeError, server: SmtpServer) -> MailError:
    if isinstance(error, smtplib.SMTPResponseException):
        code, words = error.smtp_code, error.smtp_error
        if isinstance(error, smtplib.SMTPAuthenticationError):
            words = "the user and password in ROTA_SMTP_URL were not accepted"
        elif isinstance(words, bytes):
            words = words.decode(errors="replace")
        text, transient = f"the SMTP server answered {code}: {words}", code < 500
    elif isinstance(error, UnicodeError):
        text, transient = "ROTA_SMTP_URL has a character that SMTP cannot carry", False
    elif isinstance(error, smtplib.SMTPServerDisconnected):
        text, transient = "the SMTP server hung up or took too long", True
    else:
        text = f"cannot use the SMTP server: {error}"
        transient = not isinstance(error, smtplib.SMTPException | ssl.SSLCertVerificationError)
    line = " ".join(hide(text, [server.password]).split())
    return MailError(clip(line, MAX_REASON_BYTES), transient=transient)


def _recipients(message: EmailMessage) -> list[str]:
    addresses = [address for _, address in getaddresses(message.get_all("To", []))]
    if not addresses or not all(map(_is_address, addresses)):
        raise MailError("a mail needs plain addresses in its To header")
    return addresses


def _address_of(sender: str) -> str:
    address = parseaddr(sender)[1]
    if not (_is_address(address) and sender.isprintable()):
        raise MailError("ROTA_MAIL_FROM should be an address, such as Rota <rota@example.com>")
    return address


def _is_address(text: str) -> bool:
    name, _, domain = text.rpartition("@")
    return bool(name and domain) and text.isascii() and text.isprintable()


def _as_sent(message: EmailMessage, sender: str) -> bytes:
    domain = _address_of(sender).rpartition("@")[2]
    mail = deepcopy(message)
    identity = str(message.get("Message-ID") or make_msgid(domain=domain)).rpartition("@")[0]
    for header in ("From", "Sender", "Cc", "Bcc", "Message-ID"):
        del mail[header]
    mail["From"] = sender
    mail["Message-ID"] = f"{identity}@{domain}>"
    return mail.as_bytes(policy=SMTP.clone(cte_type="7bit"))

"""One mail handed to an SMTP server, within a deadline."""

import smtplib
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from threading import Timer
from time import monotonic
from typing import Self
from urllib.parse import unquote, urlsplit

from rota.core.payloads import clip
from rota.core.secrets import hide
from rota.ports.mail import MailError

CONNECT_SECONDS = 20
# Servers hold back their greeting, or any other reply, to put off senders of spam.
REPLY_SECONDS = 90
GOODBYE_SECONDS = 2
MAX_REASON_BYTES = 250

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Server:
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


def submit(url: str, sender: str, recipients: Sequence[str], raw: bytes, seconds: float) -> None:
    server = Server.at(url)
    try:
        with _session(server, sender.rpartition("@")[2], seconds) as smtp:
            _expect(smtp.mail(sender), sender)
            # One refusal stops the mail for all, so that a retry sends nobody a double.
            for address in recipients:
                _expect(smtp.rcpt(address), address)
            # To give up on a server that is scanning the mail would be to send it twice.
            _wait_up_to(seconds, smtp)
            _expect(smtp.data(raw), "the mail")
    except (OSError, UnicodeError) as error:
        raise _smtp_error(error, server) from None


@contextmanager
def _session(server: Server, own_domain: str, seconds: float) -> Iterator[smtplib.SMTP]:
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


def _smtp_error(error: OSError | UnicodeError, server: Server) -> MailError:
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

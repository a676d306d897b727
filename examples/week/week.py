"""A week of the agent in shop.yaml, as its owner's phone shows it: python examples/week/week.py

The owner has only the messages and their links, and is away on Tuesday and Wednesday. It takes
seconds and needs no network, since `play` does the job of `rota serve` on a clock that jumps.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from html import unescape
from http.client import HTTPConnection
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from textwrap import indent
from threading import Thread
from urllib.parse import urlsplit

from stand_in import Clock, Services

from rota import Client
from rota.api.server import Application, Server
from rota.client.local import Local
from rota.engine.ready import due_entries
from rota.project.loading import load
from rota.settings import Settings

HERE = Path(__file__).resolve().parent
MONDAY = datetime(2027, 1, 4, tzinfo=UTC)
AWAY = ("Tuesday", "Wednesday")


def approve(url: str) -> str:
    """Press the page's button, and give the heading of the page that follows."""
    link = urlsplit(url)
    with closing(HTTPConnection(link.netloc)) as browser:
        browser.request("POST", link.path, "answer=approve")
        return unescape(re.findall("<h1>(.*)</h1>", browser.getresponse().read().decode())[0])


def own_the_shop(phone: Services, moments: Iterator[datetime]) -> None:
    links: dict[str, str] = {}
    for now in moments:
        while phone.unread:
            message = phone.unread.pop(0)
            text = message["markdown"].replace("\n\n", "\n")
            print(f"\n{now:%a %H:%M}  {message['title']}\n{indent(text, '    ')}")
            if url := message["data"].get("url"):
                links.setdefault(url, f"{now:%A}")
        while links and phone.today not in AWAY:
            day = links.pop(url := next(iter(links)))
            print(f"\n{now:%a %H:%M}  > The owner says yes at {day}'s link: {approve(url)}")


def play(scratch: Path, services: Services) -> Iterator[datetime]:
    """Run all that is due, and jump to the next moment at which anything is."""
    clock = services.clock
    variables = {
        "ROTA_DB": str(scratch / "rota.db"),
        "ROTA_HANDLERS": "shop",
        "ROTA_ALLOW_NETWORKS": "127.0.0.1/32",
    }
    with closing(Local(Settings.from_env(variables), creates=True, clock=clock)) as local:
        app = local.app
        Client.over(local).apply(load(HERE, {"SERVICES_URL": services.url}).manifest.written())
        with Server(Application(app.operations, local.caller, token_hex()), "127.0.0.1", 0) as api:
            app.settings = replace(app.settings, public_url=api.url)
            while due := next(due_entries(app.store, None, MONDAY + timedelta(days=7)), None):
                clock.jump_to(max(due.wake_at, clock.now()))
                app.dispatcher.drain(lambda _: None)
                yield clock.now()


def main() -> None:
    with TemporaryDirectory() as scratch:
        clock = Clock(Path(scratch, "clock"))
        clock.jump_to(MONDAY)
        with Services(clock) as services:
            Thread(target=services.serve_forever, daemon=True).start()
            own_the_shop(services, play(Path(scratch), services))


if __name__ == "__main__":
    main()

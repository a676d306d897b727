"""The manual's links lead somewhere, and its limits and settings are the code's."""

import re
from dataclasses import fields

import pytest

from rota.api import app, paging, routing, server
from rota.cli.show import spool
from rota.core import limits
from rota.core.edits import manifest
from rota.core.entities import agent
from rota.settings import Settings, variable_name
from rota.storage import users
from tests.support.folders import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_setting_is_described():
    names = [variable_name(each.name) for each in fields(Settings)]
    page = (ROOT / "docs/configuration.md").read_text()
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in page] == []


def kb(size):
    return f"{size // 1024:,} KB"


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("An action or an agent", kb(limits.MAX_DEFINITION_BYTES)),
        ("An `input`", kb(limits.MAX_INPUT_BYTES)),
        ("Nesting of a config", f"{limits.MAX_JSON_DEPTH} levels"),
        ("Sources;", f"{agent.MAX_SOURCES};"),
        ("`timeout`", f"{limits.LONGEST_LAMBDA_TIMEOUT.seconds // 60} minutes"),
        ("`max_attempts`", f"{limits.MAX_ATTEMPTS};"),
        ("Active runs", f"{limits.MAX_ACTIVE_RUNS} "),
        ("Waiting slots", f"{limits.MAX_WAITING_SLOTS} "),
        ("Waiting triggers", f"{limits.MAX_WAITING_TRIGGERS}; {kb(limits.MAX_LIVE_INPUT_BYTES)}"),
        ("Slots in a backfill", f"{limits.MAX_BACKFILL_SLOTS:,}"),
        ("Depth of a chain", f"{limits.MAX_CHAIN_DEPTH} "),
        ("Creates and triggers", f"{limits.MAX_CHAINED_PER_HOUR} an hour"),
        ("A result", kb(limits.MAX_RESULT_BYTES)),
        ("`lastRunResult`", kb(limits.MAX_LAST_RESULT_BYTES)),
        ("An error;", f"{limits.MAX_ERROR_BYTES} bytes; {kb(limits.MAX_LOG_BYTES)}"),
        ("A body;", f"{kb(routing.MAX_BODY_BYTES)}; {kb(routing.MAX_BULK_BODY_BYTES)}"),
        ("Agents; grants", f"{users.MAX_OF_A_KIND} of each"),
        ("Connections to", f"{server.MAX_CONNECTIONS} "),
        ("An idle connection", f"{server.IDLE_SECONDS} s; {kb(server.MAX_HEADER_BYTES)}"),
        ("Requests that `rota serve`", f"{server.MAX_REQUESTS_AT_ONCE} "),
        ("Output of", f"{spool.MAX_WAITING_LINES:,} lines"),
        ("Nesting of a body", f"{app.MAX_BODY_DEPTH} levels"),
        ("A page", f"{paging.MAX_PAGE_ITEMS:,} items, {kb(paging.MAX_PAGE_BYTES)}"),
        ("Documents in an apply", f"{manifest.MAX_DOCUMENTS:,}"),
    ],
)
def test_limits(what, limit):
    row = rf"\| {re.escape(what)}[^|]*\| {re.escape(limit)}"
    assert re.search(row, (ROOT / "docs/limits.md").read_text())

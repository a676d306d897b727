"""Runs and coming slots across a user's actions."""

from functools import partial
from typing import Annotated

from pydantic import AfterValidator, Field

from rota.api.paging import PageQuery, foreign_cursor, page, place_of
from rota.api.routes.runs import AcrossActions, RunFilter
from rota.api.routing import RouteCall, route
from rota.contract.verbs import Page
from rota.core.edits.submission import requested_time
from rota.core.entities.run import Run
from rota.core.summaries import Upcoming
from rota.core.values import Line
from rota.timing import TimingError, format_time, parse_time, zone_name

_Bound = Annotated[str, Field(max_length=100, examples=["1d", "yesterday", "2027-01-04T14:00:00Z"])]

_PAST_EVERY_ID = "~"


class TimelineQuery(PageQuery, AcrossActions):
    timezone: Annotated[Line, AfterValidator(zone_name)] = Field(
        "UTC", description="For a time that names none."
    )


class RunsQuery(RunFilter, TimelineQuery):
    since: _Bound | None = Field(None, description="The earliest slot, or how long ago.")
    until: _Bound | None = Field(None, description="The latest slot, or how long ago.")


class AgendaQuery(TimelineQuery):
    after: _Bound | None = Field(None, description="By default, now.")
    until: _Bound = Field("1d", description="The latest slot, or how far ahead.")


@route("GET", "/runs")
def list_all_runs(call: RouteCall, query: RunsQuery) -> Page[Run]:
    """List the runs and skipped slots of all of the user's actions, newest slot first."""
    past = partial(requested_time, now=call.now(), timezone=query.timezone, looking_back=True)
    runs = call.operations.timeline.runs(
        call.user,
        query.entries(call),
        since=past("since", query.since) if query.since else None,
        until=past("until", query.until, end_of_day=True) if query.until else None,
        after=_place(call, query),
        wanted=query.limit,
        only_live=query.status in ("pending", "running"),
    )
    placed = ((f"{run.id} {run.action_id}", run if query.shows(run) else None) for run in runs)
    return page(call, query, placed)


@route("GET", "/agenda")
def agenda(call: RouteCall, query: AgendaQuery) -> Page[Upcoming]:
    """List the coming slots of all of the user's actions, the soonest first."""
    try:
        after = (parse_time(place[0]), place[1]) if (place := _place(call, query)) else None
    except TimingError:
        raise foreign_cursor() from None
    if after is None and query.after:
        after = requested_time("after", query.after, call.now(), query.timezone), _PAST_EVERY_ID
    until = requested_time("until", query.until, call.now(), query.timezone, end_of_day=True)
    slots = call.operations.timeline.agenda(
        call.user, query.entries(call), until=until, after=after
    )
    return page(
        call, query, ((f"{format_time(each.slot)} {each.action_id}", each) for each in slots)
    )


def _place(call: RouteCall, query: PageQuery) -> tuple[str, str] | None:
    if (place := place_of(call, query)) is None:
        return None
    within, _, action_id = place.partition(" ")
    return within, action_id

"""The client and the routes stay in step."""

import inspect
from types import SimpleNamespace
from typing import get_origin

import pytest

from rota import Client
from rota.api import routes
from rota.client.connection import Connection, Listing
from rota.client.resources import Resource


class Called(Exception):
    pass


class Anything(str):
    """Stands for whatever a method needs: an id, an empty mapping, or a run."""

    def __getattr__(self, name):
        return "x"

    def keys(self):
        return ()

    def get(self, key):
        return None


def methods():
    client = Client.over(SimpleNamespace(target="nowhere"))
    for owner in (client, *(each for each in vars(client).values() if isinstance(each, Resource))):
        for name, method in inspect.getmembers(owner, inspect.ismethod):
            if not name.startswith("_") and method not in (client.as_user, client.close):
                yield from [(f"{type(owner).__name__}.{name}", method)] * (name != "over")


def first_call(method):
    """The route of the first request that a method makes."""
    needed = [
        each
        for each in inspect.signature(method).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    positional = [Anything("x") for each in needed if each.kind != each.KEYWORD_ONLY]
    named = {each.name: Anything("x") for each in needed if each.kind == each.KEYWORD_ONLY}
    with pytest.raises(Called) as called:
        list(method(*positional, **named))
    return called.value.args[0]


@pytest.fixture
def calls(monkeypatch):
    def exchange(self, request):
        raise Called(request.route)

    monkeypatch.setattr(Connection, "exchange", exchange)
    return {name: first_call(method) for name, method in methods()}


def test_every_route_has_a_method_and_every_method_a_route(calls):
    assert {each.verb for each in calls.values()} == {each.verb for each in routes.ALL}


def test_every_method_reads_the_type_that_its_route_gives(calls):
    for name, route in calls.items():
        assert route.reply == inspect.get_annotations(routes.ALL[route])["return"], name


def test_every_list_is_an_iterator_that_pages(calls):
    for name, method in methods():
        is_paged = {"items", "next"} <= getattr(calls[name].reply, "model_fields", {}).keys()
        returned = inspect.signature(method).return_annotation
        assert is_paged == (get_origin(returned) is Listing), name

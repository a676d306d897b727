"""The client and the routes stay in step."""

import inspect
from types import SimpleNamespace
from typing import get_origin

import pytest

from rota import Client
from rota.api import routes
from rota.client.connection import Connection, Resource
from rota.client.listing import Listing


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
                yield from [method] * (name != "over")


def first_call(method):
    """The reply type, verb and path of the first request that a method makes."""
    needed = [
        each
        for each in inspect.signature(method).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    positional = [Anything("x") for each in needed if each.kind != each.KEYWORD_ONLY]
    named = {each.name: Anything("x") for each in needed if each.kind == each.KEYWORD_ONLY}
    with pytest.raises(Called) as called:
        list(method(*positional, **named))
    return called.value.args


@pytest.fixture
def calls(monkeypatch):
    def exchange(self, kind, verb, path, *rest, **more):
        raise Called(kind, verb, path)

    monkeypatch.setattr(Connection, "exchange", exchange)
    return {method.__qualname__: first_call(method) for method in methods()}


def route_of(verb, path):
    found = (each for each in routes.ALL if each.method == verb and each.pattern.fullmatch(path))
    return next(found)


def test_every_route_has_a_method(calls):
    covered = [route_of(verb, path) for _, verb, path in calls.values()]
    assert [f"{each.method} {each.path}" for each in routes.ALL if each not in covered] == []


def test_every_method_reads_the_type_that_its_route_gives(calls):
    del calls["Client.openapi"]
    for name, (kind, verb, path) in calls.items():
        assert kind == route_of(verb, path).hints["return"], name


def test_every_list_is_an_iterator_that_pages(calls):
    for method in methods():
        is_paged = {"items", "next"} <= calls[method.__qualname__][0].model_fields.keys()
        returned = inspect.signature(method).return_annotation
        assert is_paged == (get_origin(returned) is Listing), method

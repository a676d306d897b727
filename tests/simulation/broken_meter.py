"""The rules of the meter's door, each with a patch that breaks it."""

from unittest.mock import patch

from rota.durable.steps import Steps
from rota.models.door import Door, Exchange
from rota.models.wire.request import Wire
from tests.simulation.metering import simulate_metering
from tests.simulation.rules import around, breaks


def misleads(check, seed=0):
    return breaks(check, seed, world=simulate_metering)


@misleads("a budget is a ceiling")
def reply_is_given_a_limit():
    return [patch.object(Wire, "bounded", lambda self, limit: self.body)]


@misleads("usage is not understated", seed=114)
def broken_stream_is_charged():
    def failure(real, self):
        if found := real(self):
            self._call.unused()
        return found

    return [around(Exchange, "_failure", failure)]


@misleads("a call is paid for once", seed=10)
def call_is_saved():
    return [patch.object(Door, "has_room", lambda self: False)]


@misleads("a reply is its request's")
def call_is_known_by_its_request():
    return [patch.object(Wire, "identity", "")]


@misleads("a reply is whole")
def reply_cut_short_is_refused():
    return [patch.object(Exchange, "_is_cut_by_rota", lambda self: False)]


@misleads("a refusal fails its run", seed=1)
def refusal_outlasts_its_handler():
    return [patch.object(Steps, "refuse", lambda self, error, scope: error)]

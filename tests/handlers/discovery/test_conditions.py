from dataclasses import replace
from datetime import UTC, datetime

import pytest

from rota.handlers.discovery.sources import condition_of, used


@pytest.mark.parametrize("validator", ["last-modified", "etag"])
def test_a_server_that_answers_304_for_ever_is_asked_afresh_every_third_day(scout, validator):
    send = scout.web.send

    def frozen(request):
        response = replace(send(request), headers={validator: "frozen"})
        return replace(response, status=304) if "frozen" in request.headers.values() else response

    scout.web.send, found = frozen, []
    for days in range(1, 8):
        scout.publish(*map(str, range(days)))
        found.append("".join(scout.run()))
    assert found == ["0", "", "", "123", "", "", "456"]


def test_a_frequent_action_asks_afresh_after_24_times():
    now = datetime(2027, 1, 4, tzinfo=UTC)
    condition, times = condition_of({"etag": "x"}, now), 0
    while condition := used(condition, now):
        times += 1
    assert times == 24

"""Schemathesis against the OpenAPI document. FUZZ_EXAMPLES=200 makes a longer run."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from rota.api import routes
from tests.support.world import World

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "8"))


@pytest.fixture(scope="module")
def schema():
    return schemathesis.openapi.from_dict(World().call("GET", "/openapi.json"))


@pytest.mark.parametrize("route", routes.ALL, ids=lambda route: routes.ALL[route].__name__)
def test_no_request_fails_and_every_reply_matches_the_document(
    world, furnish, serve, schema, route
):
    ids, url = furnish(world), serve(world).url
    operation = schema[route.path][route.method]
    cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)
    real = {name: ids[name] for name in route.pattern.groupindex}

    @seed(1)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([True, True, True, False]))
    def check(case, aims_at_real_things):
        if aims_at_real_things:
            case.path_parameters.update(real)
            case.headers.pop("X-Rota-User", None)
            case.query.pop("cursor", None)
        case.call_and_validate(base_url=url, headers={"Authorization": "Bearer t"}, checks=CHECKS)

    check()

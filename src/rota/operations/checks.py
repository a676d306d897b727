"""Checking definitions without a store, so that `rota validate` and the API agree.

Problems name fields as YAML does.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from rota.core.entities.agent import AgentDefinition
from rota.core.entities.budget import Pool, Quota
from rota.core.entities.definition import Definition
from rota.core.errors import MAX_PROBLEMS, Invalid, Problem, choices, refused_at
from rota.core.limits import MAX_DEFINITION_BYTES
from rota.core.manifests import (
    ActionDocument,
    AgentDocument,
    Manifest,
    PoolDocument,
    Wanted,
    WantedAction,
    WantedAgent,
    WantedPool,
)
from rota.core.payloads import JsonObject, check_json
from rota.sdk import registry
from rota.timing import format_duration

_ANY_ANCHOR = datetime(2000, 1, 1, tzinfo=UTC)


def checked(definition: Definition, longest_timeout: timedelta) -> Definition:
    """The definition as it is to be stored, or `Invalid`."""
    problems = []
    if definition.schedule.timeout > longest_timeout:
        message = f"should be at most {format_duration(longest_timeout)}, as Lambda's time is short"
        problems.append(Problem(("schedule", "timeout"), message))
    try:
        handler = registry.find_in_any_case(definition.handler)
    except Invalid as error:
        raise Invalid(*problems, *(each.under("type") for each in error.problems)) from None
    if handler.needs_agent and definition.agent_id is None:
        problems.append(Problem(("agent",), f"is required by the {handler.name} handler"))
    try:
        _check_config(definition.config)
        config = handler.check_config(definition.config)
        definition = definition.model_copy(update={"handler": handler.name, "config": config})
    except Invalid as error:
        problems += [each.under("config") for each in error.problems]
    if problems:
        raise Invalid(*problems)
    check_size(definition)
    return definition


def _check_config(config: JsonObject) -> None:
    if taken := config.keys() & {"schedule", "scheduledType", "scheduled_type"}:
        raise Invalid.at(min(taken), "is not a key that a handler's config can have")
    with refused_at(""):
        check_json(config, MAX_DEFINITION_BYTES)


def check_size(definition: Definition | AgentDefinition) -> None:
    size = len(definition.model_dump_json(exclude_defaults=True).encode())
    if size > MAX_DEFINITION_BYTES:
        message = f"the definition is {size:,} bytes as JSON; the limit is {MAX_DEFINITION_BYTES:,}"
        raise Invalid.at("", message)


def interval_problems(definition: Definition, least: timedelta | None) -> list[Problem]:
    if least is None:
        return []
    schedule = definition.schedule
    gap = schedule.timetable(_ANY_ANCHOR).shortest_gap()
    if gap is None or gap >= least:
        return []
    message = (
        f"has slots {format_duration(gap)} apart; the quota's shortest interval is "
        f"{format_duration(least)}"
    )
    return [Problem(("schedule",), message, "quota_exceeded")]


def unknown_agent(agent_id: str, known: Iterable[str]) -> Problem:
    message = f"unknown agent {agent_id!r}; {choices(agent_id, known)}"
    return Problem(("agent",), message, "unknown_agent")


def unusable_pool(user: str, pool_id: str, known: Iterable[Pool]) -> Problem:
    """`known` are the pools that the caller may hear of."""
    names = [pool.id for pool in known]
    if pool_id in names:
        message = f"pool {pool_id!r} does not serve user {user!r}; add them to its `users`"
        return Problem(("pool",), message, "pool_not_allowed")
    return Problem(
        ("pool",), f"unknown pool {pool_id!r}; {choices(pool_id, names)}", "unknown_pool"
    )


def check_manifest(manifest: Manifest, longest_timeout: timedelta) -> Wanted:
    wanted = Wanted()
    files: dict[tuple[str, str], str] = {}
    for index, filed in enumerate(manifest.documents):
        if len(wanted.problems) >= MAX_PROBLEMS:
            break
        document = filed.document
        name = (str(document.get("kind")), str(document.get("id")))
        if name in files and "id" in document:
            message = f"{name[0]} {name[1]!r} is defined twice; the other is in {files[name]}"
            wanted.refuse(index, [Problem(("id",), message, "duplicate_id")])
        files.setdefault(name, filed.file)
        try:
            if document.get("kind") == "agent":
                agent = _agent(document)
                wanted.agents[agent.id] = WantedAgent(index, filed.file, agent)
            elif document.get("kind") == "pool":
                pool = PoolDocument.read(document).pool
                wanted.pools[pool.id] = WantedPool(filed.file, pool)
            else:
                action = _action(index, filed.file, document, longest_timeout)
                wanted.actions[action.id] = action
        except Invalid as error:
            wanted.refuse(index, error.problems)
    _check_quota(wanted, manifest.quota)
    return wanted


def _agent(document: JsonObject) -> AgentDefinition:
    agent = AgentDocument.read(document)
    check_size(agent)
    return agent.definition


def _action(index: int, file: str, document: JsonObject, longest: timedelta) -> WantedAction:
    try:
        action = ActionDocument.read(document)
    except Invalid as error:
        raise Invalid(*error.problems, *_handler_problems(document, longest)) from None
    definition = checked(action.definition(terse=isinstance(document["schedule"], str)), longest)
    return WantedAction(index, file, action.id, definition, action.grant)


def _handler_problems(document: JsonObject, longest: timedelta) -> tuple[Problem, ...]:
    """What is also wrong with the handler and config of a document that is wrong elsewhere."""
    rest: JsonObject = {key: document[key] for key in ("type", "config") if key in document}
    try:
        sound = ActionDocument.read(
            {"kind": "action", "id": "a", "agent": "a", "schedule": "daily", **rest}
        )
    except Invalid:
        return ()
    try:
        checked(sound.definition(terse=True), longest)
    except Invalid as error:
        return error.problems
    return ()


def _check_quota(wanted: Wanted, quota: Quota) -> None:
    if quota.weight is not None:
        message = "is a user's, not a project's; set it with `rota users limits`"
        wanted.problems.append(Problem(("quota", "weight"), message))
    for action in wanted.actions.values():
        wanted.refuse(action.index, interval_problems(action.definition, quota.min_interval))
    enabled = sum(action.definition.schedule.enabled for action in wanted.actions.values())
    if quota.max_actions is not None and enabled > quota.max_actions:
        message = f"is {quota.max_actions}, but the project has {enabled} enabled actions"
        wanted.problems.append(Problem(("quota", "max_actions"), message, "quota_exceeded"))

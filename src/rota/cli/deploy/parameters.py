"""The stack's parameters: from the command, the account, the folder and the last deploy. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from rota.core.arns import is_allowed
from rota.core.edits.manifest import Manifest
from rota.core.errors import Invalid

WORKERS = "WorkerConcurrency"
HANDLERS = "HandlerModules"
# What Lambda allows an ordinary account. A new one may have as few as ten.
USUAL_QUOTA = 1000
# The range that Lambda takes for a queue's concurrency.
_FEWEST_WORKERS, _MOST_WORKERS = 2, 1000
# Three executors can overlap, and the API needs a share.
_KEPT_FREE = 5


def workers_for(quota: int) -> int:
    """Half of the account's concurrency. The rest is for the executor, the API and others."""
    return max(_FEWEST_WORKERS, min(quota // 2, _MOST_WORKERS))


def read_pairs(pairs: Sequence[str]) -> dict[str, str]:
    if stray := [each for each in pairs if "=" not in each]:
        raise Invalid.at("--parameter", f"should be NAME=VALUE, not {stray[0]!r}")
    return {name.strip(): value.strip() for name, _, value in (p.partition("=") for p in pairs)}


def next_values(
    given: Mapping[str, str],
    deployed: Mapping[str, str],
    deployed_defaults: Mapping[str, str],
    defaults: Mapping[str, str],
) -> dict[str, str]:
    """A deploy keeps the values that it does not name, but for two that it works out afresh.

    The workers follow the account unless someone has moved them from their default, and modules
    that someone has added to the folder's own, as for a layer, stay.
    """
    values = {name: deployed.get(name, default) for name, default in defaults.items()}
    if deployed.get(WORKERS) == deployed_defaults.get(WORKERS):
        values[WORKERS] = defaults[WORKERS]
    once_the_folders = _names(deployed_defaults.get(HANDLERS, ""))
    added = [name for name in _names(deployed.get(HANDLERS, "")) if name not in once_the_folders]
    if HANDLERS in given:
        added = _names(given[HANDLERS])
    modules = dict.fromkeys([*_names(defaults[HANDLERS]), *added])
    return {**values, **given, HANDLERS: ",".join(modules)}


def capacity_warnings(quota: int, workers: int) -> Iterator[str]:
    if quota - workers < _KEPT_FREE:
        yield (
            f"{workers} workers can take nearly all of the {quota} invocations at once that this "
            f"account allows, and starve the executor and the API. Lower {WORKERS}."
        )
    if quota < USUAL_QUOTA // 2:
        yield (
            f"this account allows only {quota} Lambda invocations at once, so runs start late "
            f"while {workers} workers are busy. In Service Quotas, raise AWS Lambda's \"Concurrent "
            f'executions" (L-B99A9384) to {USUAL_QUOTA:,}, and deploy again.'
        )


def unseen_account_warning(workers: int) -> str:
    """For a template that someone else's tool is to deploy."""
    return (
        f"{WORKERS} is {workers}, which needs an account that allows {workers + _KEPT_FREE} Lambda "
        f"invocations at once. A new one may allow 10: there, build with -p {WORKERS}=5."
    )


def folder_warnings(manifest: Manifest, values: Mapping[str, str]) -> Iterator[str]:
    """What applies, but will fail when it runs on this stack."""
    for document in (each.document for each in manifest.documents):
        name, config = f"{document['kind']} {document['id']}", document.get("config") or {}
        handler, arn = document.get("type"), config.get("arn")
        if handler == "command" and values["AllowCommands"] != "1":
            yield f"{name} runs a command, which needs -p AllowCommands=1."
        is_target = handler in ("lambda", "step-functions") and isinstance(arn, str)
        if is_target and not is_allowed(str(arn), _names(values["AllowTargets"])):
            yield f"{name} starts {arn}, which needs a match in -p AllowTargets=ARN,ARN."
        sources = config.get("sources") if handler == "discovery" else None
        sources = sources or document.get("sources") or []
        for source in sources if isinstance(sources, list) else [sources]:
            if isinstance(source, str) and "://" not in source:
                yield f"{name} reads the file {source}, but a deployed stack reads only URLs."


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()

"""`rota deploy`: build a folder, update its stack's template and parameters, and apply it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer
import yaml

from rota.adapters.aws.stacks import Deployed, ResourceChange, Stack
from rota.cli.deploy.artifact import MB, TEMPLATE, Artifact, Platform, build
from rota.cli.deploy.contents import ARCHIVE
from rota.cli.folders import apply_folder, checked_folder
from rota.cli.session import Session, confirm
from rota.cli.show import show_applied
from rota.cli.terminal import Cell, Styled, Terminal
from rota.client.client import Client, checked_user
from rota.client.remote import ApiFunction
from rota.contract.actions import ApplyReply
from rota.core.entities.access import is_allowed
from rota.core.errors import Conflict, Invalid, RotaError, choices
from rota.core.manifests import Manifest
from rota.core.secrets import find_refs
from rota.core.text import counted

WORKERS = "WorkerConcurrency"
HANDLERS = "HandlerModules"
# What Lambda allows an ordinary account. A new one may have as few as ten.
USUAL_QUOTA = 1000
# The range that Lambda takes for a queue's concurrency.
_FEWEST_WORKERS, _MOST_WORKERS = 2, 1000
# Three executors can overlap, and the API needs a share.
_KEPT_FREE = 5

# These may hold keys, and a deploy's output may be a public log.
_SECRET = ("OtlpHeaders", "Search")
_FUNCTIONS = ("Globals", "Function")
_STACK_NAME = r"[A-Za-z][A-Za-z0-9-]{0,127}"
_SIGNS = {"add": Styled("+", "green"), "remove": Styled("-", "red")}
_CHANGED = Styled("~", "yellow")

# None if there is nothing to execute.
_Changes = list[ResourceChange] | None


class Template:
    """Kept as YAML's nodes, so that CloudFormation's tags are written back as they were."""

    def __init__(self) -> None:
        self._root: Any = yaml.compose(TEMPLATE.read_text(encoding="utf-8"), yaml.SafeLoader)

    @property
    def python(self) -> str:
        return str(self._at(*_FUNCTIONS, "Runtime").value).removeprefix("python")

    @property
    def defaults(self) -> dict[str, str]:
        return {name: rules["Default"].value for name, rules in self._parameters().items()}

    def check(self, given: Mapping[str, str]) -> None:
        """Refuse now what CloudFormation would refuse only after a build and an upload."""
        known = self._parameters()
        for name, value in given.items():
            if name not in known:
                raise Invalid.at("--parameter", f"{name!r} is unknown; {choices(name, known)}")
            if problem := _problem(known[name], value):
                shown = "" if name in _SECRET else f", not {value!r}"
                raise Invalid.at("--parameter", f"{name} {problem}{shown}")

    def rendered(self, code_uri: str, architecture: str, defaults: Mapping[str, str]) -> str:
        self._at(*_FUNCTIONS, "CodeUri").value = code_uri
        self._at(*_FUNCTIONS, "Architectures").value[0].value = architecture
        for name, value in defaults.items():
            self._at("Parameters", name, "Default").value = value
        return str(yaml.serialize(self._root, width=200))

    def drop_variable(self, name: str) -> None:
        variables = self._at(*_FUNCTIONS, "Environment", "Variables")
        variables.value = [pair for pair in variables.value if pair[0].value != name]

    def _parameters(self) -> dict[str, dict[str, Any]]:
        return {name: _keys(node) for name, node in _keys(self._at("Parameters")).items()}

    def _at(self, *keys: str) -> Any:
        node = self._root
        for key in keys:
            node = _keys(node)[key]
        return node


class Release:
    """A checked folder, and what the command asks of its stack."""

    def __init__(
        self, session: Session, path: Path, pairs: Sequence[str], architecture: str
    ) -> None:
        self._session, self._template, self._given = session, Template(), _read_pairs(pairs)
        self._template.check(self._given)
        checked_user(session.user)
        if path.is_file():
            raise Invalid.at("DIR", f"{path} is a file; give the folder that holds it")
        self._folder = checked_folder(session, path, for_lambda=True)
        self._platform = Platform(self._template.python, architecture)
        self._defaults = self._template.defaults | {HANDLERS: ",".join(self._folder.handlers)}

    def build_only(self, out: Path) -> None:
        file = out / "template.yaml"
        if file.exists() and not (out / ARCHIVE).exists():
            raise Conflict(f"{file} is there already, and is not from an earlier build")
        values = next_values(self._given, {}, {}, self._defaults)
        if WORKERS not in self._given:
            self._warn(_unseen_account_warning(int(values[WORKERS])))
        artifact = self._build(values, out)
        text = self._template.rendered(ARCHIVE, self._platform.architecture, values)
        file.write_text(text, encoding="utf-8")
        self._session.show(
            {"template": str(file), "artifact": str(artifact.archive), "extras": artifact.extras},
            f"Wrote {file} and {artifact.archive}.",
        )

    def deploy(self, name: str, *, yes: bool) -> None:
        if not re.fullmatch(_STACK_NAME, name):
            message = "should be letters, digits and hyphens, starting with a letter"
            raise Invalid.at("--stack", message)
        session, say = self._session, self._session.aside.say
        stack = Stack(name, session.options.region)
        say(f"Deploying to the stack {name} in {stack.region}, account {stack.account}", "bold")
        before, quota = stack.current(), stack.concurrency()
        if before.is_wreck:
            question = f"The first deploy of {name} failed, and its remains must be deleted. Go on?"
            confirm(question, yes=yes)
            stack.delete()
        kept, kept_defaults = ({}, {}) if before.is_new else (before.parameters, stack.defaults())
        if not (before.is_new or WORKERS in kept):
            raise Conflict(f"the stack {name} is not Rota's; choose another name with --stack")
        defaults = self._defaults | {WORKERS: str(workers_for(quota))}
        values = next_values(self._given, kept, kept_defaults, defaults)
        say(f"The account allows {quota:,} invocations at once; {WORKERS} is {values[WORKERS]}.")
        self._warn(*capacity_warnings(quota, int(values[WORKERS])))
        with TemporaryDirectory(prefix="rota-deploy-") as scratch:
            code_uri = stack.upload(self._build(values, Path(scratch)).archive)
        # It is declared, empty, for `sam local` alone, and would hide the one an emulator sets.
        self._template.drop_variable("AWS_ENDPOINT_URL")
        text = self._template.rendered(code_uri, self._platform.architecture, defaults)
        change_set, changes = stack.propose(text, values, is_new=before.is_new)
        _show_changes(session.aside, changes, kept or defaults, values)
        after = _execute(session, stack, change_set, changes, yes=yes)
        # Said first, since the stack stands whatever becomes of the apply.
        say(f"The stack {name} is ready. Applying {self._folder.root.name}.", "bold")
        url = after.outputs["ApiUrl"]
        applied = self._apply(stack, url)
        reply = {"stack": name, "region": stack.region, "url": url, "outputs": after.outputs}
        if session.as_json:
            made = [each._asdict() for each in changes or ()]
            session.out.json(reply | {"changes": made, "applied": applied.written()})
        else:
            show_applied(session.out, applied)
            session.out.line(f"export ROTA_URL={url}")

    def _build(self, values: Mapping[str, str], out: Path) -> Artifact:
        self._warn(*folder_warnings(self._folder.manifest, values))
        self._session.aside.say(f"Building for Lambda: {self._platform}.")
        is_traced, has_layer = bool(values["OtlpEndpoint"]), bool(values["HandlerLayerArn"])
        artifact = build(
            self._folder, self._platform, out, self._warn, is_traced=is_traced, has_layer=has_layer
        )
        extras = f", with [{','.join(artifact.extras)}]" if artifact.extras else ""
        self._session.aside.say(f"Built {artifact.unzipped_bytes / MB:,.0f} MB of code{extras}.")
        return artifact

    def _apply(self, stack: Stack, url: str) -> ApplyReply:
        folder, function = self._folder, stack.resource("ApiFunction")
        transport = ApiFunction(stack.client("lambda"), function, caller=stack.caller, target=url)
        with Client.over(transport, self._session.user) as api:
            applied = apply_folder(self._session, api, folder)
            # The API may list secrets, but not read them, so its own warnings leave them out.
            documents = [each.document for each in folder.manifest.documents]
            for owner, holder in ((Client.over(transport), folder.env), (api, documents)):
                if wanted := {str(ref["secret"]) for _, ref in find_refs(holder)}:
                    for name in sorted(wanted - {each.name for each in owner.secrets.list()}):
                        self._warn(f"what needs {name} fails until `rota secrets put {name}`.")
        return applied

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            self._session.err.say(f"warning: {warning}", "yellow")


def _show_changes(
    out: Terminal, changes: _Changes, old: Mapping[str, str], new: Mapping[str, str]
) -> None:
    if changes is None:
        out.say("The stack is up to date.")
        return
    rows: list[Sequence[Cell]] = []
    for each in changes:
        verb = Styled("replace", "bold red") if each.replaces else each.action
        sign = _SIGNS.get(each.action, _CHANGED)
        rows.append((sign, verb, each.resource, Styled(each.type, "dim")))
    rows += [
        (_CHANGED, "set", name, "" if name in _SECRET else f"{old[name]!r} -> {value!r}")
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    out.table((), rows)


def _execute(
    session: Session, stack: Stack, change_set: str, changes: _Changes, *, yes: bool
) -> Deployed:
    if changes is None:
        stack.discard(change_set)
        return stack.current()
    try:
        confirm(f"Make {counted(len(changes), 'change')} to {stack.name}?", yes=yes)
    except (typer.Abort, RotaError):
        stack.discard(change_set)
        raise
    with session.err.progress("Deploying") as advance:
        return stack.execute(change_set, lambda done: advance(done, len(changes)))


def workers_for(quota: int) -> int:
    """Half of the account's concurrency. The rest is for the executor, the API and others."""
    return max(_FEWEST_WORKERS, min(quota // 2, _MOST_WORKERS))


def _read_pairs(pairs: Sequence[str]) -> dict[str, str]:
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


def _unseen_account_warning(workers: int) -> str:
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


def _keys(block: Any) -> dict[str, Any]:
    return {key.value: value for key, value in block.value}


def _problem(rules: Mapping[str, Any], value: str) -> str | None:
    rule = {name: node.value for name, node in rules.items()}
    allowed = [each.value for each in rule.get("AllowedValues", ())]
    if allowed and value not in allowed:
        return f"should be one of {', '.join(map(repr, allowed))}"
    if not re.fullmatch(rule.get("AllowedPattern", ".*"), value):
        return str(rule.get("ConstraintDescription", f"should match {rule.get('AllowedPattern')}"))
    least, most = int(rule.get("MinValue", 0)), int(rule.get("MaxValue", 10**12))
    if rule["Type"] == "Number" and not (value.isdecimal() and least <= int(value) <= most):
        return f"should be a whole number from {least:,} to {most:,}"
    return None

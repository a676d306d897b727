"""template.yaml, made ready for one build. It is edited as nodes, which keep their tags."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from rota.cli.deploy.bundled import TEMPLATE
from rota.core.errors import Invalid, choices

_FUNCTIONS = ("Globals", "Function")


class Template:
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
                raise Invalid.at("--parameter", f"{name} {problem}, not {value!r}")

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

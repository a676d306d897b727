"""What a Rota offers to programs, as JSON. Both the release and this code run it."""

import inspect
import json

import rota
from rota import testing


def describe(world, root_command):
    context = testing.context()
    functions = {
        "handler": rota.handler,
        "TryAgain": rota.TryAgain,
        "testing.context": testing.context,
        "Context.trigger": context.trigger,
        "Context.create_action": context.create_action,
    }
    found = {
        "openapi": world.call("GET", "/openapi.json"),
        "commands": dict(_commands(root_command, "rota")),
        "names": [*rota.__all__, *(f"ctx.{name}" for name in dir(context) if name[0] != "_")],
        "functions": {name: _parameters(each) for name, each in functions.items()},
    }
    return json.loads(json.dumps(found, default=repr))


def _commands(command, path):
    yield path, dict(_options(command))
    for name in getattr(command, "commands", ()):
        yield from _commands(command.commands[name], f"{path} {name}")


def _options(command):
    """Arguments by their place, and options by each of their spellings."""
    for place, each in enumerate(p for p in command.params if p.param_type_name == "argument"):
        yield f"argument {place}", {"required": each.required, "many": each.nargs != 1}
    for each in (p for p in command.params if p.param_type_name == "option"):
        for spelling in (*each.opts, *each.secondary_opts):
            yield spelling, {"required": each.required, "many": each.multiple, "flag": each.is_flag}


def _parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else [each.default]]
        for each in inspect.signature(function).parameters.values()
    ]

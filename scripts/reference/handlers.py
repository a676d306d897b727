"""Each built-in handler's config, from the model that checks it."""

from collections.abc import Iterator

from rota.handlers.tools import McpServer
from rota.handlers.webhook import Poll
from rota.sdk import registry
from scripts.reference.keys import sections


def blocks() -> Iterator[str]:
    yield "# Built-in handlers"
    yield (
        "An action names one of these as its `type`, and gives its keys as `config`. "
        "[Work without code](../how-to/built-ins.md) shows them in use."
    )
    configs = {name: registry.find(name).config_model for name in sorted(registry.BUILT_IN)}
    yield from sections(
        configs | {"An agent handler's MCP server": McpServer, "A webhook's poll": Poll}
    )

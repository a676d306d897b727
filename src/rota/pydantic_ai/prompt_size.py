"""An upper bound on the tokens of a pydantic-ai request, which needs no tokenizer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic_ai.messages import ModelMessage, ModelRequest
from pydantic_ai.models import ModelRequestParameters
from pydantic_core import to_jsonable_python

from rota.core.payloads import to_json
from rota.sdk.conversation import TOKENS_AROUND_TURN, TOKENS_OF_PREAMBLE, TOKENS_OF_TOOL_PREAMBLE

# An allowance and no bound: a file's bytes say little of its tokens, and its URL nothing.
TOKENS_OF_FILE = 5000

_FILE_KINDS = {"binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file"}
_NOT_SENT = {"timestamp", "part_kind", "metadata", "outcome"}


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[ModelMessage]
    parameters: ModelRequestParameters

    def most_tokens(self, earlier: "Prompt | None" = None, reported: int = 0) -> int:
        """What an earlier prompt also held counts for the tokens that its call reported."""
        pieces = Counter(self._pieces())
        if earlier is None or not reported:
            return _total(pieces)
        return min(_total(pieces), reported + _total(pieces - Counter(earlier._pieces())))

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """Each piece as text, with its tokens at most."""
        parameters = self.parameters
        tools = [*parameters.function_tools, *parameters.output_tools]
        yield "preamble", TOKENS_OF_PREAMBLE
        if tools or parameters.native_tools or parameters.output_object:
            yield "tool preamble", TOKENS_OF_TOOL_PREAMBLE
            yield _piece([parameters.native_tools, parameters.output_object])
        for tool in tools:
            yield _piece(
                [tool.name, tool.description, tool.parameters_json_schema, tool.return_schema]
            )
        requests = [each for each in self.messages if isinstance(each, ModelRequest)]
        instructions = [each.content for each in parameters.instruction_parts or ()]
        yield _piece(instructions or [each.instructions for each in requests[-1:]])
        for message in self.messages:
            for part in message.parts:
                yield _piece(
                    [each for key, each in vars(part).items() if each and key not in _NOT_SENT]
                )


def _total(pieces: Counter[tuple[str, int]]) -> int:
    return sum(tokens * count for (_, tokens), count in pieces.items())


def _piece(value: object) -> tuple[str, int]:
    files = 0

    def without_files(each: object) -> object:
        nonlocal files
        if isinstance(each, list):
            return list(map(without_files, each))
        if not isinstance(each, dict):
            return each
        if "media_type" in each and str(each.get("kind")) in _FILE_KINDS:
            files += 1
            return each.get("identifier")
        return {key: without_files(inner) for key, inner in each.items()}

    plain = to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    text = to_json(without_files(plain))
    return text, TOKENS_AROUND_TURN + len(text.encode(errors="replace")) + files * TOKENS_OF_FILE

"""Text cleaned and cut to size, and numbers in words. It needs no pydantic."""

import re
from collections.abc import Iterator

# Controls that are not white space, halves of surrogate pairs, and overrides of text direction.
_UNSEEN = "[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufeff]"


def shorten(text: str, characters: int, ending: str = "…") -> str:
    """Discovery's stored digests are made from this text, so a change has it find entries again."""
    return text if len(text) <= characters else text[: characters - len(ending)].rstrip() + ending


def visible(text: str) -> str:
    return re.sub(_UNSEEN, "", text)


def one_line(text: str) -> str:
    return " ".join(visible(text).split())


def short_line(text: str, characters: int) -> str:
    return shorten(one_line(text), characters)


def well_formed(text: str) -> str:
    """With a question mark for each half of a surrogate pair, which cannot be stored."""
    return text.encode(errors="replace").decode()


def utf8_pieces(text: bytes | bytearray, most_bytes: int) -> Iterator[str]:
    """Encoded text in pieces, each of which ends with a whole character."""
    while text:
        yield (piece := text[:most_bytes].decode(errors="ignore"))
        text = text[len(piece.encode()) :]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_dollars(dollars: float) -> str:
    """With cents, and as many more places as the amount has."""
    whole, _, places = f"{dollars:,.6f}".partition(".")
    return f"${whole}.{places.rstrip('0'):0<2}"

"""Numbers in words, and text cut to size. The command line uses this, so it needs no pydantic."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_dollars(dollars: float) -> str:
    """With cents, and as many more places as the amount has."""
    whole, _, places = f"{dollars:,.6f}".partition(".")
    return f"${whole}.{places.rstrip('0'):0<2}"


def shorten(text: str, characters: int, ending: str = "…") -> str:
    """Discovery's stored marks are made from this text, so a change has it find entries again."""
    return text if len(text) <= characters else text[: characters - len(ending)].rstrip() + ending


def well_formed(text: str) -> str:
    """With a question mark for each half of a surrogate pair, which cannot be stored."""
    return text.encode(errors="replace").decode()

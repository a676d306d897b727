"""Dollars as text. The command line uses this, so it stays clear of pydantic."""


def format_dollars(dollars: float) -> str:
    """With cents, and as many more places as the amount has."""
    whole, _, places = f"{dollars:,.6f}".partition(".")
    return f"${whole}.{places.rstrip('0'):0<2}"

"""Fitting text to a width without ever breaking a word, which may be an id or a URL."""

from collections.abc import Sequence

# A longer word, such as a URL in an error, overflows its own row rather than widen every row.
_LONGEST_WORD = 40


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int | None) -> list[str]:
    if width is None or width_of(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split():
        if lines and width_of(lines[-1]) + 1 + width_of(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines or [""]


def wrap_cell(text: str, width: int) -> list[str]:
    """Two clauses that each fit take a line each."""
    first, comma, second = text.rpartition(", ")
    if comma and max(width_of(first) + 1, width_of(second)) <= width < width_of(text):
        return [f"{first},", second]
    return wrap(text, width)


def fit(columns: Sequence[Sequence[str]], room: int | None) -> list[int]:
    """Each column's width. The widest gives way first: at its commas, and then between words."""
    widths = [max(map(width_of, column)) for column in columns]
    if room is None or sum(widths) <= room:
        return widths
    for joint in (", ", " "):
        least = [min(_longest_piece(column, joint), _LONGEST_WORD) for column in columns]
        widths = [min(width, max(room, low)) for width, low in zip(widths, least, strict=True)]
        while sum(widths) > room and (loose := [n for n, w in enumerate(widths) if w > least[n]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _longest_piece(column: Sequence[str], joint: str) -> int:
    marked = (text.replace(joint, f"{joint.strip()}\n") for text in set(column))
    return max(width_of(piece) for text in marked for piece in text.split("\n"))

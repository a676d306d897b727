"""Figures as rows, rows as Markdown, and Markdown into the manual."""

import math
from collections.abc import Callable, Mapping, Sequence

Row = dict[str, str]
Unit = Callable[[float], str]

_LAST_COLUMNS = ("APScheduler", "DBOS", "Temporal", "Ratio", "Target", "Result")


def number(value: float) -> str:
    """To three significant digits, or to the unit if it has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def seconds(value: float) -> str:
    return f"{number(value)} s" if value >= 1 else f"{number(value * 1000)} ms"


def size(value: float) -> str:
    return f"{number(value / 1e6)} MB" if value >= 1e6 else f"{number(value / 1e3)} KB"


def dollars(value: float) -> str:
    return f"${value:,.2f}"


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def verdict(target: str, is_met: bool) -> Row:
    return {"Target": target, "Result": "met" if is_met else "**missed**"}


def without_verdicts(rows: Sequence[Row]) -> list[Row]:
    """The terminal says whether each target was met. The manual gives only the figures."""
    return [{name: text for name, text in row.items() if name != "Result"} for row in rows]


def figure(name: str, text: str) -> Row:
    return {"Measure": name, "Rota": text}


def at_most(name: str, value: float, limit: float, unit: Unit) -> Row:
    return figure(name, unit(value)) | verdict(f"at most {unit(limit)}", value <= limit)


def compared(name: str, value: float, base: float, most: float | None = None) -> Row:
    """One time against another, which it may exceed `most` times over."""
    row = figure(name, f"{seconds(value)} against {seconds(base)}")
    row["Ratio"] = f"{number(value / base)} times"
    return row | verdict(f"at most {most} times", value <= most * base) if most else row


def among(
    name: str, values: Mapping[str, float], unit: Unit, peer: str, least: float | None = None
) -> Row:
    """Each side's value. If `peer` ran, its own should be `least` times as large as Rota's."""
    row = {"Measure": name} | {side: unit(value) for side, value in values.items()}
    if peer not in values:
        return row
    ratio = values[peer] / values["Rota"]
    row["Ratio"] = (
        f"{number(ratio)} times lower" if ratio >= 1 else f"{number(1 / ratio)} times higher"
    )
    if len(values) > 2:
        row["Ratio"] += f" than {peer}"
    target = "no higher" if least == 1 else f"{least or 0:.3g} times lower"
    return row | verdict(target, ratio >= least) if least else row


def beside_peer(name: str, values: Sequence[float], unit: Unit, least: float | None = None) -> Row:
    """Rota's value, then Temporal's if it ran."""
    named = dict(zip(("Rota", "Temporal"), values, strict=False))
    return among(name, named, unit, "Temporal", least)


def table(rows: Sequence[Row]) -> str:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if name not in _LAST_COLUMNS]
    columns += [name for name in _LAST_COLUMNS if name in names]
    cells = ([row.get(name, "") for name in columns] for row in rows)
    lines = [columns, ["---"] * len(columns), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines if line)


def with_block(page: str, name: str, text: str) -> str:
    """The page with `text` between the two marker comments of that name."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"the page has no {opening} ... {closing}")
    return f"{before}{opening}\n\n{text}\n\n{closing}{after}"

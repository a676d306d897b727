"""The burst as an SVG: how many handlers have started, by time since the slot.

The time axis is logarithmic, since the sides are a hundred times apart.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.report import percentile, seconds

_WIDTH, _HEIGHT = 760, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 730, 84, 306
_COLOURS = ("#0b6bcb", "#1a7f37", "#8250df", "#b4530a")
_POINTS = 200
# Seconds at the left edge.
_EARLIEST = 0.01


def burst(delays: Mapping[str, Sequence[float]]) -> str:
    count = max(map(len, delays.values()))
    decades = max(1, math.ceil(_decade(max(map(max, delays.values())))))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="DejaVu Sans, Verdana, sans-serif" font-size="12">',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 24, f"Handlers started, of {count:,} schedules due in one second", "start"),
        *_axes(count, decades),
    ]
    for index, (name, values) in enumerate(delays.items()):
        label = f"{name}: 99% within {seconds(percentile(values, 99))}"
        line, column = divmod(index, 2)
        parts.append(_text(_LEFT + 280 * column, 46 + 18 * line, label, "start", _COLOURS[index]))
        parts.append(_curve(sorted(values), count, decades, _COLOURS[index]))
    return "\n".join([*parts, "</svg>", ""])


def _decade(delay: float) -> float:
    return math.log10(max(delay, _EARLIEST) / _EARLIEST)


def _axes(count: int, decades: int) -> Iterator[str]:
    for quarter in range(5):
        y = _y(quarter / 4)
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd"/>'
        yield _text(_LEFT - 8, y + 4, f"{count * quarter // 4:,}", "end")
    for decade in range(decades + 1):
        yield _text(_x(decade / decades), _BOTTOM + 18, f"{_EARLIEST * 10**decade:g}", "middle")
    yield _text(_x(0.5), _BOTTOM + 40, "Seconds after the slot, on a logarithmic scale", "middle")


def _curve(delays: Sequence[float], count: int, decades: int, colour: str) -> str:
    indexes = [*range(0, len(delays), max(1, len(delays) // _POINTS)), len(delays) - 1]
    points = " ".join(
        f"{_x(_decade(delays[i]) / decades):.1f},{_y((i + 1) / count):.1f}" for i in indexes
    )
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

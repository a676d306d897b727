"""The burst as an SVG: how many handlers have started, by time since the slot."""

import math
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.report import percentile, seconds

_WIDTH, _HEIGHT = 760, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 730, 64, 286
_COLOURS = ("#0b6bcb", "#b4530a")
_POINTS = 200


def burst(delays: Mapping[str, Sequence[float]]) -> str:
    count = max(map(len, delays.values()))
    longest = max(map(max, delays.values()))
    step = _round_step(longest / 8)
    span = math.ceil(longest / step) * step
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="DejaVu Sans, Verdana, sans-serif" font-size="12">',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 24, f"Handlers started, of {count:,} schedules due in one second", "start"),
        *_axes(count, span, step),
    ]
    for index, (name, values) in enumerate(delays.items()):
        label = f"{name}: 99% within {seconds(percentile(values, 99))}"
        parts.append(_text(_LEFT + 240 * index, 46, label, "start", _COLOURS[index]))
        parts.append(_curve(sorted(values), count, span, _COLOURS[index]))
    return "\n".join([*parts, "</svg>", ""])


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _axes(count: int, span: float, step: float) -> Iterator[str]:
    for quarter in range(5):
        y = _y(quarter / 4)
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd"/>'
        yield _text(_LEFT - 8, y + 4, f"{count * quarter // 4:,}", "end")
    for index in range(round(span / step) + 1):
        yield _text(_x(index * step / span), _BOTTOM + 18, f"{index * step:g}", "middle")
    yield _text(_x(0.5), _BOTTOM + 40, "Seconds after the slot", "middle")


def _curve(delays: Sequence[float], count: int, span: float, colour: str) -> str:
    indexes = [*range(0, len(delays), max(1, len(delays) // _POINTS)), len(delays) - 1]
    points = " ".join(f"{_x(delays[i] / span):.1f},{_y((i + 1) / count):.1f}" for i in indexes)
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def _text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'
